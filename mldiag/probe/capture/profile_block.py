"""``mldiag.profile``. Outside a run, it does nothing."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from mldiag.probe import current

if TYPE_CHECKING:
    from mldiag.probe.capture.running_capture import RunningCapture


class profile(contextlib.ContextDecorator):
    """Captures a profile of a block, of a decorated function, or from ``start()`` to ``stop()``."""

    def __init__(self, name: str = "profile") -> None:
        self._name = str(name)
        self._captures: list[RunningCapture | None] = []  # a decorated function may call itself

    def start(self) -> profile:
        recorder = current.recorder
        self._captures.append(
            recorder.guarded(recorder.captures.start_named, self._name) if recorder else None
        )
        return self

    def stop(self) -> None:
        recorder, capture = current.recorder, self._captures.pop() if self._captures else None
        if recorder and capture:
            recorder.guarded(recorder.captures.stop_named, capture)

    def __enter__(self) -> profile:
        return self.start()

    def __exit__(self, *_: Any) -> None:
        self.stop()
