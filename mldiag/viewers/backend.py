"""What a kind of viewer must say about itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mldiag.viewers.mirror import Content
from mldiag.viewers.routes import Route

# Both viewers import TensorFlow if they find it, which takes many seconds, and gains nothing on
# local files.
_WITHOUT_TENSORFLOW = (
    "import runpy, sys; sys.modules['tensorflow'] = None; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


def run_module(module: str) -> list[str]:
    """In place of Python's ``-m``."""
    return ["-c", _WITHOUT_TENSORFLOW, module]


@dataclass(frozen=True)
class Backend:
    name: str  # in addresses
    title: str
    shows: tuple[Content, ...]  # the first is what it opens on
    # The arguments to Python that serve a folder on a port of 127.0.0.1.
    arguments: Callable[[Path, int], list[str]]
    routes: tuple[Route, ...]  # all that the proxy passes on
    # At a user's limit: whether they choose what to delete, or the one used longest ago goes.
    asks_at_the_limit: bool
    # Whether it has read these folders of scalars yet, given a way to ask it for JSON by path.
    has_loaded: Callable[[set[str], Callable[[str], Any]], bool] = lambda folders, ask: True
    # A script among the console's assets, added to the viewer's front page.
    page_script: str | None = None
