"""Runs ministack, a local AWS, on loopback with IAM enforced."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"


def tool(relative):
    """The path of something that `make tools` installs. Without it a test skips, or in CI fails."""
    path = TOOLS / relative
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f".tools/{relative} is missing: run `make tools`"
        )
    return path


def eventually(check, seconds=60):
    """Polls until `check` returns something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"{check.__name__} was still false after {seconds} s"
        time.sleep(0.05)
    return result


@contextmanager
def ministack(directory, ca=None):
    """Yields its address, at which every AWS client made meanwhile points. Given a `ca`, it speaks TLS."""
    python = tool("ministack/bin/python")
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    url = f"{'https' if ca else 'http'}://127.0.0.1:{port}"
    for_clients = {"AWS_ENDPOINT_URL": url}
    log = directory / "ministack.log"
    settings = {
        "AUTH": "true",
        "BIND_HOST": "127.0.0.1",
        "MINISTACK_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "TMPDIR": str(directory),
        # It removes containers when it finds Docker, so it is not given the machine's.
        "DOCKER_HOST": f"unix://{directory}/no-docker",
    }
    if ca:
        (directory / "ca.pem").write_text(ca.pem)
        for_clients["AWS_CA_BUNDLE"] = str(directory / "ca.pem")
        settings |= {
            "USE_SSL": "1",
            "MINISTACK_SSL_CERT": ca.certificate_file,
            "MINISTACK_SSL_KEY": ca.key_file,
        }

    def listening():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("w") as output, pytest.MonkeyPatch.context() as patch:
        process = subprocess.Popen(
            [python, "-m", "ministack"],
            cwd=directory,
            env=os.environ | settings | for_clients,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            eventually(listening)
            for name, value in for_clients.items():
                patch.setenv(name, value)
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its own group: it and the functions that it runs
            process.wait()
