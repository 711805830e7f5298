"""Starts servers on loopback."""

import contextlib
import socket
import sys

from mldiag.viewers.ports import free_port
from tests.support.user import wait_for

_SERVED = []


def serve(user, name, /, *command, port=None, **options):
    """Starts a server and waits until it listens. Its output is in ``NAME.log``."""
    path = user.folder / f"{name}.log"
    with path.open("ab") as log:
        process = user.start(command, stdout=log, stderr=log, **options)
    _SERVED.append((user, process, path))

    def listens():
        assert process.poll() is None, path.read_text()[-3000:]
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    if port:
        wait_for(listens, 120, name)
    return process


def ended_servers():
    """Returns a heading and the last output of each server that has ended too early."""
    return [
        (f"{path.stem} ended with {process.returncode}", path.read_text(errors="replace")[-3000:])
        for user, process, path in _SERVED
        if not user.closed and process.poll() is not None
    ]


class GcsEmulator:
    """A stand-in for Google's API, which the real gcsfs talks to."""

    def __init__(self, user):
        port, self.bucket = free_port(), "tests"
        command = [
            "-m",
            "gcp_storage_emulator",
            "start",
            "-H",
            "127.0.0.1",
            "--port",
            port,
            "--in-memory",
        ]
        serve(user, "gcs", sys.executable, *command, "--default-bucket", self.bucket, port=port)
        self.variables = {
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
        }
