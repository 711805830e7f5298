"""Starts and finds background processes that outlive the process that started them."""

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
from mldiag.viewers.instance import DetachedProcess

# With the starter's own path, which an orchestrator may have added mldiag or a store's driver to.
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from {module} import main; main()"


def start(module: str, config: Mapping[str, Any], log: Path, inherit: Sequence[int] = ()) -> DetachedProcess:
    """Runs a module's ``main`` in a new session, with a loopback socket to listen on. Raises OSError.

    ``config`` may hold secrets, so it is sent through a pipe.
    """
    mark, secret = f"mldiag-{os.urandom(8).hex()}", os.urandom(16).hex()
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener, log.open("wb") as output:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        descriptor, port = listener.fileno(), listener.getsockname()[1]
        child = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM.format(module=module), mark, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, **credentials.variables_for_child()},
            pass_fds=(descriptor, *inherit),
            start_new_session=True,
        )
    assert child.stdin is not None
    with contextlib.suppress(BrokenPipeError), child.stdin as pipe:
        pipe.write(json.dumps({**config, "listener": descriptor, "mark": mark, "secret": secret}).encode())
    threading.Thread(target=child.wait, daemon=True).start()
    return DetachedProcess(child.pid, mark, port, secret)


def read_config() -> dict[str, Any]:
    """In the started process, returns the ``config`` that ``start`` sent."""
    config: dict[str, Any] = json.load(sys.stdin.buffer)
    return config


def find_process(process: DetachedProcess | None) -> psutil.Process | None:
    """Returns the live process, or None if it has ended, even if another now has its pid."""
    with contextlib.suppress(psutil.Error):
        if process and process.mark in (found := psutil.Process(process.pid)).cmdline():
            return found
    return None


def send_signal(process: DetachedProcess | None, number: signal.Signals) -> None:
    if found := find_process(process):
        with contextlib.suppress(psutil.Error):
            found.send_signal(number)
