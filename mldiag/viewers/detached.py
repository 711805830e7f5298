"""Processes of ours that outlive whoever starts them."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from mldiag.store.backends import credentials
from mldiag.viewers.instance import Process

# With the starter's own path, which an orchestrator may have added mldiag or a store's driver to.
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from {module} import main; main()"


def listen() -> socket.socket:
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def start(
    module: str, order: Mapping[str, Any], listener: socket.socket, log: Path, inherit: Sequence[int] = ()
) -> Process:
    """Runs the module's ``main``. The order may hold secrets, so it goes through a pipe. Raises OSError."""
    mark, secret = f"mldiag-{os.urandom(8).hex()}", os.urandom(16).hex()
    with log.open("wb") as output:
        child = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM.format(module=module), mark, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, **credentials.passed_on()},
            pass_fds=(listener.fileno(), *inherit),
            start_new_session=True,
        )
    assert child.stdin is not None
    with contextlib.suppress(BrokenPipeError), child.stdin as pipe:
        pipe.write(
            json.dumps({**order, "listener": listener.fileno(), "mark": mark, "secret": secret}).encode()
        )
    threading.Thread(target=child.wait, daemon=True).start()
    return Process(child.pid, mark, listener.getsockname()[1], secret)


def read_order() -> dict[str, Any]:
    """In the started process."""
    order: dict[str, Any] = json.load(sys.stdin.buffer)
    return order


def proven(process: Process | None) -> psutil.Process | None:
    """None if it has ended, whatever has its pid now."""
    with contextlib.suppress(psutil.Error):
        if process and process.mark in (found := psutil.Process(process.pid)).cmdline():
            return found
    return None


def send_signal(process: Process | None, number: signal.Signals) -> None:
    if found := proven(process):
        with contextlib.suppress(psutil.Error):
            found.send_signal(number)
