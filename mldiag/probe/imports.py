"""Runs code when the job has imported a module, without importing it for the job."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from typing import Any, Callable

from mldiag.probe.safety import hide_frame

_waiting: dict[str, list[Callable[[Any], object]]] = {}


def when_imported(name: str, action: Callable[[Any], object]) -> None:
    """Calls ``action`` with the module: now, or once its code has run. ``action`` must not raise."""
    if sys.modules.get(name) is not None:
        action(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def imported(name: str) -> Any:
    """Returns the module if its import has finished, and None otherwise."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


class _WatchingFinder:
    """An import hook that finds a watched module through the other finders, and wraps its loader."""

    def __init__(self) -> None:
        self._searching: set[str] = set()  # another wrapping finder would call this one again

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _WatchingLoader(name, spec.loader)  # type: ignore[assignment]
        return spec


class _WatchingLoader:
    """Runs the waiting actions after a module's code. The module itself sees only its real loader."""

    def __init__(self, name: str, real: Any) -> None:
        self._name, self._real = name, real

    def __getattr__(self, attribute: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), attribute)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._real
        try:
            self._real.exec_module(module)
        except BaseException as error:
            hide_frame(error)
            raise
        for action in _waiting.pop(self._name, ()):
            action(sys.modules.get(self._name, module))


_FINDER = _WatchingFinder()
