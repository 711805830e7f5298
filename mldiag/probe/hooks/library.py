"""How hooks get into a library, and what keeps their errors out of it."""

from __future__ import annotations

import functools
from typing import Any, Callable

from mldiag.model.states import describe_error
from mldiag.probe import current
from mldiag.probe.safety import raised_by_signal_handler
from mldiag.probe.tracebacks import hide_frame

Hook = Callable[..., Any]


class Library:
    """After its first error, a library's hooks are off for good. That costs one warning."""

    def __init__(self, name: str) -> None:
        self._name, self._broken = name, False

    def patch(self, patch: Callable[[Any], None], module: Any) -> None:
        try:
            patch(module)
        except Exception as error:  # several files patch one package, and the first speaks for all
            self._give_up(error, about=str(getattr(module, "__name__", self._name)).partition(".")[0])

    def call(self, hook: Hook, /, *arguments: Any, **keywords: Any) -> Any:
        """Calls ``hook`` with the run's Detection first, if there is a run."""
        recorder = current.recorder
        if recorder is None or self._broken or not recorder.detection.on:
            return None
        try:
            return hook(recorder.detection, *arguments, **keywords)
        except Exception as error:
            self._give_up(error)
            return None

    def before(self, owner: Any, name: str, hook: Hook) -> None:
        """``hook`` gets the arguments of each call of ``owner.name``."""
        real, call = getattr(owner, name), self.call

        @functools.wraps(real)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            call(hook, *arguments, **keywords)
            try:
                return real(*arguments, **keywords)
            except BaseException as error:
                hide_frame(error)
                raise

        _replace(owner, name, wrapper)

    def after(self, owner: Any, name: str, hook: Hook) -> None:
        """Like ``before``, for each call that has returned."""
        real, call = getattr(owner, name), self.call

        @functools.wraps(real)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            try:
                result = real(*arguments, **keywords)
            except BaseException as error:
                hide_frame(error)
                raise
            call(hook, *arguments, **keywords)
            return result

        _replace(owner, name, wrapper)

    def around(self, owner: Any, name: str, enter: Hook) -> None:
        """``enter`` gets the instance, and returns None or what to call however the method ends."""
        real = getattr(owner, name)

        @functools.wraps(real)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            leave = self.call(enter, *arguments[:1])
            try:
                return real(*arguments, **keywords)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if leave is not None:
                    leave()

        _replace(owner, name, wrapper)

    def phase(self, owner: Any, name: str, phase: str) -> None:
        self.around(owner, name, lambda detection, _: detection.begin_phase(phase))

    def _give_up(self, error: Exception, about: str | None = None) -> None:
        if raised_by_signal_handler(error):
            raise error
        self._broken, recorder = True, current.recorder
        if recorder is not None:
            text = f"nothing more is detected from this version of {self._name}: {describe_error(error)}"
            recorder.warn(f"hook {about or self._name}", text)


def _replace(owner: Any, name: str, wrapper: Any) -> None:
    """Installs a wrapper so that pickles find it by name. Otherwise they refuse it, or save our code."""
    if isinstance(owner, type):  # it may have inherited the method
        wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    setattr(owner, name, wrapper)
