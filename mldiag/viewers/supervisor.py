"""The process behind a running instance. It owns the mirrors and the viewer, and ends them on time.

It needs no console, and if it is killed, the viewer's tether ends the viewer too.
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
from mldiag.viewers import supervisor_calls
from mldiag.viewers.detached import read_order
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.instance import Instance, Reason, build
from mldiag.viewers.process import Viewer
from mldiag.viewers.registry import Registry

_TICK_SECONDS = 0.25
_SECONDS_BETWEEN_NOTES = 10.0


def main() -> None:
    try:
        Supervisor(read_order()).keep()
    except BaseException:
        traceback.print_exc()
    os._exit(0)  # threads may hang in a store


class Supervisor:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order, self._folder = order, Path(order["folder"])
        self._registry = Registry(Path(order["registry"]))
        self._options = build(ConsoleSettings, order["options"])
        self._used_at, self._ready, self._terminated = time.time(), False, False
        self._ended, self._showing = threading.Event(), set[object]()
        self._callers: list[threading.Thread] = []
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))

        progress = self._folder / "progress.json"
        if not progress.exists():  # the last keeper was cut short, perhaps in the middle of a file
            shutil.rmtree(self._folder / "mirror", ignore_errors=True)
        (self._folder / "mirror").mkdir(exist_ok=True)
        self._viewer = Viewer(self._folder / "viewer", *order["viewer"])
        # Only now, so that the viewer starts while these load.
        from mldiag.viewers.mirrors import Mirrors

        with self._registry.locked():  # whoever started us holds it until the record is written
            instance = self._record()
        if instance is None:
            raise SystemExit("The instance was stopped or deleted before it had started.")
        self._instance = instance
        settings = build(Settings, order["settings"])
        self._mirrors = Mirrors(instance, settings, self._options, self._changing, progress)

    def keep(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()
        while not self._ended.wait(_TICK_SECONDS):
            self._look()
        self._viewer.stop()
        self._mirrors.save_progress()
        for caller in self._callers:  # so that they learn why
            caller.join(0.1)

    def _look(self) -> None:
        instance, now = self._record(), time.time()
        if instance is None or self._terminated:
            self._end("asked")
        elif now >= instance.stops_at:
            self._end("expired")
        elif self._showing:
            return
        elif now - self._used_at >= self._options.viewer_idle:
            self._end("idle")
        elif self._is_sound() and self._used_at - instance.used_at > _SECONDS_BETWEEN_NOTES:
            with contextlib.suppress(ViewerError, supervisor_calls.Gone), self._changing() as current:
                current.used_at = self._used_at

    def _is_sound(self) -> bool:
        """Ends the instance if it is not."""
        if self._ready and not self._viewer.alive:
            failure = self._viewer.failure()
            self._end("crashed", str(failure), failure.output)
        elif not (self._folder / "mirror").exists():  # cache cleaners remove folders at any time
            self._end("crashed", "Its files were removed from the cache folder.")
        return not self._ended.is_set()

    def _end(self, reason: Reason, error: str = "", output: str = "") -> None:
        with contextlib.suppress(ViewerError, supervisor_calls.Gone), self._changing() as instance:
            instance.end(reason, error, output)
            instance.used_at = self._used_at
        self._ended.set()

    def _is_ours(self, instance: Instance) -> bool:
        return bool(instance.active and instance.keeper and instance.keeper.mark == self._order["mark"])

    def _record(self) -> Instance | None:
        instance = self._registry.find(*self._order["key"])
        return instance if instance and self._is_ours(instance) else None

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Instance]:
        with self._registry.changing(self._instance) as instance:
            if instance is None or not self._is_ours(instance):
                raise supervisor_calls.Gone
            yield instance

    def _accept(self) -> None:
        listener = socket.socket(fileno=self._order["listener"])
        verbs = {"show": self._show, "use": self._use}
        while True:
            try:
                arguments = (listener.accept()[0], self._order["secret"], verbs)
            except OSError:  # out of descriptors for the moment
                time.sleep(_TICK_SECONDS)
                continue
            caller = threading.Thread(target=supervisor_calls.answer, args=arguments, daemon=True)
            caller.start()
            self._callers = [*filter(threading.Thread.is_alive, self._callers), caller]

    def _show(self, **wanted: Any) -> dict[str, Any]:
        """A click: returns once the viewer shows these readings of the runs."""
        if not self._is_sound():
            raise supervisor_calls.Gone
        self._showing.add(this := object())
        try:
            self._mirrors.fill(**wanted)
            self._viewer.wait_until_ready(self._mirrors.are_loaded)
            if not self._is_sound():
                raise supervisor_calls.Gone
            with self._changing() as instance:
                instance.state, instance.useful = "running", instance.useful or self._mirrors.hold_something()
            self._ready = True
            return self._mirrors.report()
        except MLDiagError as error:
            if self._ended.is_set() or (self._ready and not self._is_sound()):
                raise supervisor_calls.Gone from None
            if not self._ready and (self._showing == {this} or not self._viewer.alive):
                self._end("did_not_start", str(error), getattr(error, "output", ""))
            raise
        finally:
            self._used_at = time.time()
            self._showing.discard(this)

    def _use(self, reload: bool) -> supervisor_calls.Serving | None:
        """A request to the viewer. Only use makes the mirrors follow their runs."""
        if not self._is_sound():
            raise supervisor_calls.Gone
        if not self._ready:
            return None
        self._used_at = time.time()
        self._mirrors.refresh(reload)
        return supervisor_calls.Serving(self._viewer.port, self._mirrors.state(), self._viewer.secret)
