"""The background process of a running instance.

It needs no console. If it is killed, the watchdog in ``process`` ends the viewer too.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mldiag.model.errors import MLDiagError
from mldiag.settings import ConsoleSettings, Settings
from mldiag.store.formats.field_types import build
from mldiag.viewers import supervisor_calls
from mldiag.viewers.detached import read_config
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.instance import PROGRESS, Instance, StopReason
from mldiag.viewers.process import ViewerProcess
from mldiag.viewers.registry import InstanceRegistry

_TICK_SECONDS = 0.25
_SECONDS_BETWEEN_SAVES = 10.0


def main() -> None:
    try:
        Supervisor(read_config()).run()
    except BaseException:
        traceback.print_exc()
    os._exit(0)  # threads may hang in a store


class Supervisor:
    """Runs an instance's viewer and mirrors, answers calls, and stops when idle or expired."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._config, self._folder = config, Path(config["folder"])
        self._registry = InstanceRegistry(Path(config["registry"]))
        self._options = build(ConsoleSettings, config["options"])
        self._used_at, self._ready, self._terminated = time.time(), False, False
        self._ended, self._active_shows = threading.Event(), set[object]()
        self._callers: list[threading.Thread] = []
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))

        progress = self._folder / PROGRESS
        if not progress.exists():  # the last supervisor was killed, perhaps in the middle of a file
            shutil.rmtree(self._folder / "mirror", ignore_errors=True)
        (self._folder / "mirror").mkdir(exist_ok=True)
        self._viewer = ViewerProcess(self._folder / "viewer", *config["viewer"])
        # Only now, so that the viewer starts while these load.
        from mldiag.viewers.mirror_set import MirrorSet

        with self._registry.locked():  # the starting process holds it until the record is written
            instance = self._record()
        if instance is None:
            raise SystemExit("The instance was stopped or deleted before it had started.")
        self._instance = instance
        settings = build(Settings, config["settings"])
        self._mirrors = MirrorSet(instance, settings, self._options, self._updating, progress)

    def run(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()
        while not self._ended.wait(_TICK_SECONDS):
            self._tick()
        self._viewer.stop()
        self._mirrors.save_progress()
        for caller in self._callers:  # so that they learn why
            caller.join(0.1)

    def _tick(self) -> None:
        instance, now = self._record(), time.time()
        if instance is None or self._terminated:
            self._end("asked")
        elif now >= instance.stops_at:
            self._end("expired")
        elif self._active_shows:
            return
        elif now - self._used_at >= self._options.viewer_idle:
            self._end("idle")
        elif self._check_health() and self._used_at - instance.used_at > _SECONDS_BETWEEN_SAVES:
            with (
                contextlib.suppress(ViewerError, supervisor_calls.SupervisorGone),
                self._updating() as current,
            ):
                current.used_at = self._used_at

    def _check_health(self) -> bool:
        """Returns whether the viewer and its files are intact, and ends the instance if not."""
        if self._ready and not self._viewer.alive:
            failure = self._viewer.failure()
            self._end("crashed", str(failure), failure.output)
        elif not (self._folder / "mirror").exists():  # cache cleaners remove folders at any time
            self._end("crashed", "Its files were removed from the cache folder.")
        return not self._ended.is_set()

    def _end(self, reason: StopReason, error: str = "", output: str = "") -> None:
        with contextlib.suppress(ViewerError, supervisor_calls.SupervisorGone), self._updating() as instance:
            instance.end(reason, error, output)
            instance.used_at = self._used_at
        self._ended.set()

    def _is_own(self, instance: Instance) -> bool:
        return bool(
            instance.active and instance.supervisor and instance.supervisor.mark == self._config["mark"]
        )

    def _record(self) -> Instance | None:
        instance = self._registry.find(*self._config["key"])
        return instance if instance and self._is_own(instance) else None

    @contextlib.contextmanager
    def _updating(self) -> Iterator[Instance]:
        with self._registry.updating(self._instance) as instance:
            if instance is None or not self._is_own(instance):
                raise supervisor_calls.SupervisorGone
            yield instance

    def _accept(self) -> None:
        listener = socket.socket(fileno=self._config["listener"])
        handlers = {"show": self._show, "use": self._use}
        while True:
            try:
                arguments = (listener.accept()[0], self._config["secret"], handlers)
            except OSError:  # out of descriptors for the moment
                time.sleep(_TICK_SECONDS)
                continue
            caller = threading.Thread(target=supervisor_calls.handle_call, args=arguments, daemon=True)
            caller.start()
            self._callers = [*filter(threading.Thread.is_alive, self._callers), caller]

    def _show(self, **wanted: Any) -> dict[str, Any]:
        """Handles an opened link: returns once the viewer shows these snapshots of the runs."""
        if not self._check_health():
            raise supervisor_calls.SupervisorGone
        self._active_shows.add(this := object())
        try:
            self._mirrors.fill(**wanted)
            self._viewer.wait_until_ready(self._mirrors.are_loaded)
            if not self._check_health():
                raise supervisor_calls.SupervisorGone
            with self._updating() as instance:
                instance.state, instance.useful = "running", instance.useful or self._mirrors.has_content()
            self._ready = True
            return self._mirrors.report()
        except MLDiagError as error:
            if self._ended.is_set() or (self._ready and not self._check_health()):
                raise supervisor_calls.SupervisorGone from None
            if not self._ready and (self._active_shows == {this} or not self._viewer.alive):
                self._end("did_not_start", str(error), getattr(error, "output", ""))
            raise
        finally:
            self._used_at = time.time()
            self._active_shows.discard(this)

    def _use(self, reload: bool) -> supervisor_calls.ViewerEndpoint | None:
        """Handles a request to the viewer. The mirrors follow their runs only while these come."""
        if not self._check_health():
            raise supervisor_calls.SupervisorGone
        if not self._ready:
            return None
        self._used_at = time.time()
        self._mirrors.refresh(reload)
        return supervisor_calls.ViewerEndpoint(self._viewer.port, self._mirrors.state(), self._viewer.secret)
