"""Runs code when the job imports a module, without importing it for the job."""

from __future__ import annotations

import sys

from mldiag.probe.safety import hide_frame

TYPE_CHECKING = False  # every interpreter of a job imports this file, and typing is slow to import
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Callable

_before: dict[str, Callable[[], object]] = {}
_waiting: dict[str, list[Callable[[Any], object]]] = {}
_running: set[str] = set()  # the watched modules whose code has begun, and not ended


def when_imported(name: str, action: Callable[[Any], object]) -> None:
    """Calls ``action`` with the module: now, or once its code has run. ``action`` must not raise."""
    # Queued first, so that it is not lost if another thread finishes the import meanwhile.
    _waiting.setdefault(name, []).append(action)
    if sys.modules.get(name) is not None and name not in _running:
        _run_waiting(name, sys.modules[name])
    else:
        _watch()


def before_import(name: str, action: Callable[[], object]) -> None:
    """Calls ``action`` when the job has found the module, and before any of the module's code runs."""
    _before[name] = action
    _watch()


def _watch() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _run_waiting(name: str, module: Any) -> None:
    for action in _waiting.pop(name, ()):
        action(module)


def imported(name: str) -> Any:
    """Returns the module if its import has finished, and None otherwise."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


class _WatchingFinder:
    """An import hook that finds a watched module through the other finders, and wraps its loader."""

    def __init__(self) -> None:
        self._searching: set[str] = set()  # another wrapping finder would call this one again

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (name not in _waiting and name not in _before) or name in self._searching:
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

    def create_module(self, spec: ModuleSpec) -> Any:
        try:
            if self._name in _before:
                _before[self._name]()
            if self._name in _waiting:
                _running.add(self._name)
            elif spec.loader is self:  # type: ignore[comparison-overlap]
                spec.loader = self._real  # so that warnings and tracebacks show no frame of mldiag's
            return self._real.create_module(spec)
        except BaseException as error:
            hide_frame(error)
            raise

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._real
        try:
            self._real.exec_module(module)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            _running.discard(self._name)
        _run_waiting(self._name, sys.modules.get(self._name, module))


_FINDER = _WatchingFinder()
