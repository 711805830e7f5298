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
_WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None; "
_STOCK = "import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
# An orchestrator may have added mldiag to its own path only.
_PRIVATE = "sys.path.append(sys.argv.pop(1)); from mldiag.viewers.servers import main; main()"


def run_module(module: str) -> list[str]:
    """Python's arguments that start a viewer as its own command does, open to all users of the machine."""
    return ["-c", _WITHOUT_TENSORFLOW + _STOCK, module]


def run_privately(module: str) -> list[str]:
    """Python's arguments that start a viewer which answers only requests with the instance's secret."""
    return ["-c", _WITHOUT_TENSORFLOW + _PRIVATE, str(Path(__file__).parents[2]), module]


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
