"""Runs `heeler` in a directory of its own, in this process or as a child."""

import asyncio
import io
import json
import os
import sys
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from heeler_cli import connection
from heeler_cli.main import run

HEELER = str(Path(sys.executable).with_name("heeler"))
ACCESS = """\
mode: enforce
rancher:
  access:
    - {groups: [engineering], cluster: staging, role: cluster-member}
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cli:
    """`await cli("plan", "--json")`. Pass a World to use its sandbox and its clock."""

    def __init__(self, directory, monkeypatch, world=None):
        self.directory = directory
        self._monkeypatch = monkeypatch
        monkeypatch.chdir(directory)
        if world:
            monkeypatch.setattr(connection, "Clock", lambda: world.clock)
            self.set_env(**world.sandbox.env())

    def set_env(self, **values):
        """None unsets."""
        for name, value in values.items():
            if value is None:
                self._monkeypatch.delenv(name, raising=False)
            else:
                self._monkeypatch.setenv(name, value)

    def drop_credentials(self):
        self.set_env(**{name: None for name in os.environ if name.startswith(("OKTA_", "RANCHER_"))})

    def write(self, text, name="heeler.yaml"):
        (self.directory / name).write_text(textwrap.dedent(text))

    async def __call__(self, *arguments, answer="", terminal=False):
        """Runs in a thread, so that the simulators on this loop can answer."""
        stream = Terminal if terminal else io.StringIO
        out, err = stream(), stream()
        self._monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        with redirect_stdout(out), redirect_stderr(err):
            status = await asyncio.to_thread(run, arguments)
        return Result(status, out.getvalue(), err.getvalue())

    async def start(self, *arguments, **options):
        """A child process, which the caller must end."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        return await asyncio.create_subprocess_exec(HEELER, *arguments, **pipes | options)


async def engineers(world, count, *, log_in=True):
    """Fills the group that ACCESS names with e0@example.com and so on. Returns their Rancher tokens."""
    group = world.okta.add_group("engineering")
    logins = [f"e{number}@example.com" for number in range(count)]
    for login in logins:
        world.okta.add_user(login, groups=[group])
    return [await world.sandbox.login(login) for login in logins if log_in]


def roles(world, token):
    return sorted((each["cluster"], each["role"]) for each in world.sandbox.access(token))
