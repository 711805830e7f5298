"""Passes JSON messages between the agent's processes. Secrets travel this way, never through a file."""

from __future__ import annotations

import json
import os
import select
import sys
import threading
import time
from typing import Any

from mldiag.agent.process import entry
from mldiag.probe.recording.spool import SPOOL_VARIABLE
from mldiag.store.backends import credentials


class Channel:
    """Sends and receives JSON lines over pipes, with bounded waits and no error if the peer has gone."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self.closed = False
        self._incoming, self._outgoing = incoming, outgoing
        self._buffer = b""
        self._sending, self._receiving = threading.RLock(), threading.Lock()
        os.set_blocking(incoming, False)
        os.set_blocking(outgoing, False)

    def send(self, message: dict[str, Any], seconds: float = 10.0) -> None:
        unsent, deadline = memoryview(json.dumps(message).encode() + b"\n"), time.monotonic() + seconds
        with self._sending:
            while unsent:
                if _ready(self._outgoing, select.POLLOUT, deadline - time.monotonic()) != select.POLLOUT:
                    return
                try:
                    unsent = unsent[os.write(self._outgoing, unsent) :]
                except BlockingIOError:
                    continue
                except BrokenPipeError:
                    return

    def wait(self, seconds: float) -> None:
        if self.closed:
            time.sleep(seconds)
        else:
            _ready(self._incoming, select.POLLIN, seconds)

    def receive(self) -> list[dict[str, Any]]:
        """Returns the messages that have arrived, without waiting."""
        with self._receiving:
            while not self.closed:
                try:
                    data = os.read(self._incoming, 1 << 16)
                except BlockingIOError:
                    break
                except OSError:
                    data = b""
                self._buffer, self.closed = self._buffer + data, not data
            *lines, self._buffer = self._buffer.split(b"\n")
        return [json.loads(line) for line in lines]

    def close(self) -> None:
        os.close(self._incoming)
        os.close(self._outgoing)


def _ready(descriptor: int, event: int, seconds: float) -> int:
    poll = select.poll()
    poll.register(descriptor, event)
    return next((found for _, found in poll.poll(max(0.0, seconds) * 1000)), 0)


def agent_command(module: str, *arguments: str) -> list[str]:
    """Returns a command that calls a module's ``main(arguments)``. Run it in ``agent_environment()``."""
    return [sys.executable, entry.__file__, module, *arguments]


def agent_environment() -> dict[str, str]:
    """Returns this process's variables, plus its import path and its credentials for the store."""
    path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path if isinstance(folder, str))
    own = {name: value for name, value in os.environ.items() if name != SPOOL_VARIABLE}
    return {**own, **credentials.variables_for_child(), entry.PATH_VARIABLE: path}
