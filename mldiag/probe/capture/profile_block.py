"""Defines ``mldiag.profile``, which captures a profile where the script asks for one."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from mldiag.probe import current

if TYPE_CHECKING:
    from mldiag.probe.capture.step_capture import StepCapture


class profile(contextlib.ContextDecorator):
    """Captures a profile of a ``with`` block, of a decorated function, or from ``start()`` to ``stop()``.

    It never raises, and does nothing outside a run. A capture that cannot start is stored as skipped.

    :param name: Names the captures, which are numbered: ``export-1``, ``export-2`` and so on.
    """

    def __init__(self, name: str = "profile") -> None:
        self._name = str(name)
        self._captures: list[StepCapture | None] = []  # a decorated function may call itself

    def start(self) -> profile:
        """Starts the capture, and returns this object."""
        recorder = current.recorder
        capture = recorder.guarded(recorder.steps.captures.start_named, self._name) if recorder else None
        self._captures.append(capture)
        return self

    def stop(self) -> None:
        """Stops the capture that the last ``start()`` began."""
        recorder, capture = current.recorder, self._captures.pop() if self._captures else None
        if recorder and capture:
            recorder.guarded(recorder.steps.captures.stop_named, capture)

    def __enter__(self) -> profile:
        return self.start()

    def __exit__(self, *_: Any) -> None:
        self.stop()
