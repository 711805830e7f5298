"""The viewers of one console: at most one of each kind for a run, started on demand."""

from __future__ import annotations

import contextlib
import functools
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mldiag.model.identity import path_key
from mldiag.settings import Settings
from mldiag.viewers.backend import Backend, ViewerError
from mldiag.viewers.located import LocatedRun, locate
from mldiag.viewers.mirror import Mirror
from mldiag.viewers.process import Viewer
from mldiag.viewers.scratch import Scratch
from mldiag.viewers.tensorboard import TENSORBOARD
from mldiag.viewers.xprof import XPROF

BACKENDS = {backend.name: backend for backend in (TENSORBOARD, XPROF)}


@dataclass(frozen=True)
class Limits:
    """Beyond a count, the one that was used longest ago makes room."""

    viewers: int = 5
    mirrors: int = 20
    idle_seconds: float = 1800.0


class Pool:
    """Safe in threads. Methods raise ViewerError."""

    def __init__(self, settings: Settings, limits: Limits) -> None:
        self._settings, self._limits = settings, limits
        self._lock = threading.Lock()
        self._viewers: dict[tuple[str, str], Viewer] = {}
        self._mirrors: dict[str, Mirror] = {}  # the most recently used last
        self._scratch: Scratch | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._stop_idle_viewers, daemon=True).start()

    def mirror(self, run: LocatedRun) -> Mirror:
        """The run's mirror, told of this reading of it."""
        with self._changing() as scratch:
            mirror = self._mirrors.pop(run.id, None)
            # Cache cleaners remove folders at any time.
            if mirror is None or not mirror.folder.exists():
                self._stop([key for key, viewer in self._viewers.items() if viewer.mirror is mirror])
                folder = Path(tempfile.mkdtemp(prefix=f"{path_key(run.id)}-", dir=scratch))
                mirror = Mirror(folder, run, functools.partial(locate, self._settings, run.id))
            mirror.follow(run)
            viewed = {run_id for _, run_id in self._viewers}
            spare = [run_id for run_id in self._mirrors if run_id not in viewed]
            self._mirrors[run.id] = mirror
            for run_id in spare[: max(0, len(self._mirrors) - self._limits.mirrors)]:
                shutil.rmtree(self._mirrors.pop(run_id).folder, ignore_errors=True)
            return mirror

    def known_mirror(self, run_id: str) -> Mirror | None:
        mirror = self._mirrors.get(run_id)
        return mirror if mirror and mirror.folder.exists() else None

    def serving(self, backend: Backend, run_id: str) -> Viewer | None:
        """Never waits. It counts as a use."""
        viewer = self._viewers.get((backend.name, run_id))
        if viewer is None or not (viewer.ready and viewer.alive):
            return None
        viewer.used_at = time.monotonic()
        return viewer

    def open(self, backend: Backend, mirror: Mirror) -> Viewer:
        """Returns once the viewer shows what the mirror holds."""
        key = (backend.name, mirror.run.id)
        with self._changing() as scratch:
            self._stop([key for key, viewer in self._viewers.items() if not viewer.alive])
            if key not in self._viewers:
                by_use = sorted(self._viewers, key=lambda key: self._viewers[key].used_at)
                self._stop(by_use[: max(0, len(by_use) + 1 - self._limits.viewers)])
                self._viewers[key] = Viewer(backend, mirror, scratch)
            viewer = self._viewers[key]
            viewer.used_at = time.monotonic()
        viewer.wait_until_ready()
        viewer.used_at = time.monotonic()
        return viewer

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._stop(list(self._viewers))
            if self._scratch:
                self._scratch.remove()

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Path]:
        with self._lock:
            if self._closed.is_set():
                raise ViewerError("The console is stopping.")
            try:
                if self._scratch is None or not self._scratch.path.exists():
                    self._scratch = Scratch()
                yield self._scratch.path
            except OSError as error:
                raise ViewerError(
                    f"Cannot prepare a viewer: {error}. Its files go to the cache folder, which "
                    "XDG_CACHE_HOME sets."
                ) from error

    def _stop(self, keys: list[tuple[str, str]]) -> None:
        for key in keys:
            self._viewers.pop(key).stop()

    def _stop_idle_viewers(self) -> None:
        def unwanted(viewer: Viewer) -> bool:
            idle = time.monotonic() - viewer.used_at > self._limits.idle_seconds
            return not viewer.alive or (viewer.ready and idle)

        while not self._closed.wait(min(5.0, self._limits.idle_seconds / 4)):
            with self._lock:
                self._stop([key for key, viewer in self._viewers.items() if unwanted(viewer)])
