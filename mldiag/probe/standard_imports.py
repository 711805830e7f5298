"""Lets the probe import the standard library's modules, though the job has modules of the same names.

The probe may be loaded at any time, so the job's ``queue.py`` may be first on the path or imported already.
Inside ``standard_imports`` such a name means the standard module, and afterwards the job's own again. A job
that has no such module is not touched.
"""

from __future__ import annotations

import builtins
import os
import sys
from _thread import get_ident
from time import monotonic, sleep

TYPE_CHECKING = False  # every interpreter of a job imports this file, and typing is slow to import
if TYPE_CHECKING:
    from typing import Any

_STANDARD = os.path.dirname(os.__file__)
_WAIT_SECONDS = 5.0

_listed: dict[tuple[str, ...], set[str]] = {}  # the names in folders, without their suffixes
_ours: dict[str, dict[str, Any]] = {}  # the standard modules that have been taken out of ``sys.modules``


class standard_imports:
    """A ``with`` block in which this thread imports standard modules, and never the job's."""

    def __enter__(self) -> None:
        self._shadowed = _shadowed_names()
        self._theirs: dict[str, dict[str, Any]] = {}  # the job's modules, for each name that is in use
        self._thread = get_ident()
        if self._shadowed:
            self._real_import = builtins.__import__
            builtins.__import__ = self._import
            sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        if self._shadowed:
            self._shadowed = set()
            for name, modules in self._theirs.items():
                _ours[name] = _replace(name, modules)
            self._theirs = {}
            # A new list, because another thread may be going through the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            if builtins.__import__ == self._import:
                builtins.__import__ = self._real_import

    def _import(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        package = name.partition(".")[0]
        if get_ident() != self._thread:  # it waits until the name means the job's module again
            deadline = monotonic() + _WAIT_SECONDS
            while package in self._theirs and monotonic() < deadline:
                sleep(0.005)
        elif package in self._shadowed and package not in self._theirs:
            self._theirs[package] = {}
            if sys.modules.get(package) is not None:
                self._real_import(package)  # waits for another thread that is still running its code
            self._theirs[package] = _replace(package, _ours.get(package, {}))
        return self._real_import(name, *arguments, **keywords)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in self._theirs and get_ident() == self._thread:
            return sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, _standard_folders())
        return None


def _replace(package: str, modules: dict[str, Any]) -> dict[str, Any]:
    """Puts ``modules`` in the place of a package and its submodules, and returns those."""
    before = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == package}
    sys.modules.update(modules)
    return before


def _shadowed_names() -> set[str]:
    """Returns the standard modules' names under which the job has, or would import, something else."""
    names, folders = set(), _standard_folders()
    standard = _names_in(folders)
    for name in standard.intersection(list(sys.modules)):
        # Not ``module.__file__``, which would load a lazy module.
        module = sys.modules.get(name)
        file = isinstance(module, type(sys)) and object.__getattribute__(module, "__dict__").get("__file__")
        if isinstance(file, str) and os.path.dirname(file) not in (*folders, os.path.join(_STANDARD, name)):
            names.add(name)
    path = [folder for folder in sys.path if isinstance(folder, str)]
    earlier = path[: path.index(_STANDARD)] if _STANDARD in path else []
    return names | {
        name
        for folder in earlier
        for name in standard & _names_in((folder,))
        if name not in sys.modules and _is_module(folder, name)
    }


def _standard_folders() -> tuple[str, ...]:
    return (_STANDARD, *(folder for folder in sys.path if str(folder).endswith("lib-dynload")))


def _names_in(folders: tuple[str, ...]) -> set[str]:
    try:
        key = tuple(map(os.path.abspath, folders))
        if key not in _listed:
            _listed[key] = {entry.partition(".")[0] for folder in key for entry in os.listdir(folder)}
    except OSError:
        return set()
    return _listed[key]


def _is_module(folder: str, name: str) -> bool:
    stem = os.path.join(folder, name)
    return any(os.access(stem + end, os.F_OK) for end in (".py", ".pyc", "/__init__.py"))
