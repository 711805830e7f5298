"""Lets a package offer a name without importing its module until the name is used."""

from __future__ import annotations

import importlib
from collections.abc import Callable


def lazy_exports(package: str, **modules: str) -> Callable[[str], object]:
    """Return a ``__getattr__`` for ``package``. ``modules`` gives the module that defines each name."""

    def load(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules[name]), name)

    return load
