"""One viewer's process, which cannot outlive the process that started it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from mldiag.model.states import signal_name
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.servers import SECRET_FILE, SECRET_HEADER

_START_SECONDS = 120.0
_LOAD_SECONDS = 15.0
_OUTPUT_BYTES = 4000
# A watchdog in the viewer's process group reads a pipe that only this process holds open. However this
# process ends, the pipe closes and the watchdog kills the group, with whatever the viewer has started.
_WATCHDOG = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'
# A viewer reads local files only, so it gets no credentials, no proxy and none of its own settings.
_INHERITED = ("PATH", "HOME", "LANG", "LC_", "TZ", "PYTHON", "LD_LIBRARY_PATH", "DYLD_", "__PYVENV")


def log_tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


class ViewerProcess:
    """Runs TensorBoard or XProf as a child process, with a private folder and a secret."""

    def __init__(self, home: Path, title: str, arguments: list[str], port: int) -> None:
        """Starts Python with ``arguments``, which make it serve on ``port``. Raises OSError."""
        self.port, self._home, self._title, self._listened = port, home, title, False
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(0o700)
        self.secret = os.urandom(16).hex()  # it answers only requests that hold this
        (home / SECRET_FILE).write_text(self.secret)
        inherited = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
        with (home / "output").open("wb") as output:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, "sh", sys.executable, *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=home,
                env={**inherited, "TMPDIR": str(home), "NO_GCE_CHECK": "true"},
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self, has_loaded: Callable[[Callable[[str], Any]], bool]) -> None:
        """Waits until it serves, and briefly for it to load. Raises ViewerError if it fails."""
        deadline = time.monotonic() + _START_SECONDS
        while not (self._listened or self._listens()):
            if not self.alive or time.monotonic() > deadline:
                raise self.failure()
            time.sleep(0.025)
        self._listened, deadline = True, time.monotonic() + _LOAD_SECONDS
        while time.monotonic() < deadline:
            if not self.alive:
                raise self.failure()
            with contextlib.suppress(OSError, ValueError):
                if has_loaded(self._get_json):
                    return
            time.sleep(0.025)

    def stop(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._process.kill()  # it has nothing to save
        self._process.wait()

    def failure(self) -> ViewerError:
        code = self._process.poll()
        if code is None:
            ending = f"did not serve within {_START_SECONDS:.0f} seconds"
        else:
            ending = f"was ended by {signal_name(-code)}" if code < 0 else f"exited with code {code}"
        return ViewerError(f"{self._title} {ending}.", log_tail(self._home / "output"))

    def _listens(self) -> bool:
        """Checks the process's own sockets, since another program may have taken the port."""
        try:
            process = psutil.Process(self._process.pid)
            sockets = (getattr(process, "net_connections", None) or process.connections)("tcp4")
        except psutil.Error:
            return False
        return any(each.status == psutil.CONN_LISTEN and each.laddr.port == self.port for each in sockets)

    def _get_json(self, path: str) -> Any:
        import http.client  # slow, and the viewer's start should not wait for it

        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
            try:
                connection.request("GET", path, headers={SECRET_HEADER: self.secret})
                return json.load(connection.getresponse())
            except http.client.HTTPException as error:
                raise OSError(error) from error
