"""The interface that a kind of viewer implements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mldiag.viewers.allowlist import AllowedRoute
from mldiag.viewers.mirror import Content

# Both viewers import TensorFlow if they find it, which takes many seconds and gains nothing on local files.
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None; "
# An orchestrator may have added mldiag to its own path only.
_PRIVATE = "sys.path.append(sys.argv.pop(1)); from mldiag.viewers.servers import main; main()"


def run_privately(module: str) -> list[str]:
    """Returns Python arguments that start a viewer which requires the instance's secret."""
    return ["-c", WITHOUT_TENSORFLOW + _PRIVATE, str(Path(__file__).parents[2]), module]


@dataclass(frozen=True)
class ViewerBackend:
    """Describes a kind of viewer: how to start it, what it shows, and which requests may reach it."""

    name: str  # in URLs
    title: str
    shows: tuple[Content, ...]  # the first is what it opens on
    # The arguments to Python that serve a folder on a port of 127.0.0.1.
    arguments: Callable[[Path, int], list[str]]
    routes: tuple[AllowedRoute, ...]  # the only requests that the proxy forwards
    # At a user's limit: whether they choose what to delete, or the least recently used one is evicted.
    asks_at_limit: bool
    # Whether it has read these folders of scalars yet, given a function that gets JSON from it by path.
    has_loaded: Callable[[set[str], Callable[[str], Any]], bool] = lambda folders, get_json: True
    # A script among the console's assets, added to the viewer's front page.
    page_script: str | None = None
