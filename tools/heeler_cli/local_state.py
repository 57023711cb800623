"""The state that commands without --stack keep under `.heeler/`, and the lock that gives it one writer."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from heeler.errors import Blocked

DIRECTORY = Path(".heeler")
STATE = DIRECTORY / "state.db"
# A sandbox's journal and tokens never mix with real ones. Commands use its file only while it runs.
SANDBOX_STATE = DIRECTORY / "sandbox.db"


class Busy(Blocked):
    """Another process is reconciling in this directory."""


@contextmanager
def sole_writer() -> Iterator[None]:
    """Locks the directory, which must exist. The system frees the lock however the process ends."""
    with _locked(fcntl.LOCK_EX):
        _remove_sandbox_state()
        try:
            yield
        finally:
            _remove_sandbox_state()


def sandbox_is_running() -> bool:
    if not os.path.exists(SANDBOX_STATE):
        return False
    try:
        with _locked(fcntl.LOCK_SH):
            return False
    except Busy:
        return True


@contextmanager
def _locked(how: int) -> Iterator[None]:
    descriptor = os.open(DIRECTORY, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, how | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy(
                "Another `heeler apply`, or `heeler sandbox -c`, is at work in this directory. "
                "Run this again when it has ended."
            ) from None
        yield
    finally:
        os.close(descriptor)


def _remove_sandbox_state() -> None:
    for path in DIRECTORY.glob(f"{SANDBOX_STATE.name}*"):
        path.unlink()
