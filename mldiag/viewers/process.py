"""One viewer's process, which cannot outlive the process that started it."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from mldiag.model.states import signal_name
from mldiag.viewers.backend import Backend, ViewerError
from mldiag.viewers.mirror import Mirror

_START_SECONDS = 120.0
_LOAD_SECONDS = 15.0
_OUTPUT_BYTES = 4000
# A watcher in the viewer's process group reads a pipe that only we hold open. However we end, the pipe
# closes, and it kills the group, with whatever the viewer has started.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'
# A viewer reads local files only, so it gets no credentials, no proxy and none of its own settings.
_INHERITED = ("PATH", "HOME", "LANG", "LC_", "TZ", "PYTHON", "LD_LIBRARY_PATH", "DYLD_", "__PYVENV")


class Viewer:
    def __init__(self, backend: Backend, mirror: Mirror, scratch: Path) -> None:
        """Starts it. Raises OSError."""
        self.backend, self.mirror = backend, mirror
        self.used_at = time.monotonic()
        self.ready = False
        self._stopping = threading.Lock()
        self._last_output: str | None = None
        self._home = Path(tempfile.mkdtemp(prefix=f"{backend.name}-", dir=scratch))
        with socket.create_server(("127.0.0.1", 0)) as reserved:  # XProf refuses port 0
            self.port: int = reserved.getsockname()[1]
        inherited = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        with (self._home / "output").open("wb") as output:
            self._process = subprocess.Popen(
                [
                    "/bin/sh",
                    "-c",
                    _TETHER,
                    "sh",
                    sys.executable,
                    *backend.arguments(mirror.folder, self.port),
                ],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=self._home,
                env={**inherited, "TMPDIR": str(self._home), "NO_GCE_CHECK": "true"},
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> None:
        """Raises ViewerError if it ends or does not serve. One that is slow to load is shown as it is."""
        deadline = time.monotonic() + _START_SECONDS
        while not (self.ready or self._listens()):
            if not self.alive or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.05)
        deadline = time.monotonic() + _LOAD_SECONDS
        while not self._has_loaded() and time.monotonic() < deadline:
            if not self.alive:
                raise self._failure()
            time.sleep(0.05)
        self.ready = True

    def stop(self) -> None:
        with self._stopping:
            if self._last_output is None:
                self._last_output = self._output()
                assert self._process.stdin is not None
                self._process.stdin.close()
                self._process.kill()  # it has nothing to save
                self._process.wait()
                shutil.rmtree(self._home, ignore_errors=True)

    def _listens(self) -> bool:
        """Asks the system: another program may have taken the port since it was chosen."""
        try:
            process = psutil.Process(self.pid)
            sockets = (getattr(process, "net_connections", None) or process.connections)("tcp4")
        except psutil.Error:
            return False
        return any(each.status == psutil.CONN_LISTEN and each.laddr.port == self.port for each in sockets)

    def _has_loaded(self) -> bool:
        try:
            return self.backend.has_loaded(self.mirror, self._ask)
        except (OSError, ValueError, http.client.HTTPException):
            return False

    def _ask(self, path: str) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
            connection.request("GET", path)
            return json.load(connection.getresponse())

    def _failure(self) -> ViewerError:
        code = self._process.poll()
        self.stop()
        if code is None:
            ending = f"did not serve within {_START_SECONDS:.0f} seconds"
        else:
            ending = f"was ended by {signal_name(-code)}" if code < 0 else f"exited with code {code}"
        return ViewerError(f"{self.backend.title} {ending}.", self._last_output or "")

    def _output(self) -> str:
        try:
            with (self._home / "output").open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
                return file.read().decode(errors="replace").strip()
        except OSError:
            return ""
