"""TensorBoard."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from mldiag.viewers.backend import Backend, run_module
from mldiag.viewers.located import LocatedAttempt
from mldiag.viewers.mirror import Mirror

_PINNED = 4
_LONGEST_PINNED_NAME = 100


def _arguments(folder: Path, port: int) -> list[str]:
    return [
        *run_module("tensorboard.main"),
        *(f"--logdir={folder}", "--host=127.0.0.1", f"--port={port}"),
        "--reload_interval=1",
        # Where its fast loader is missing, it would follow only the last file of a folder.
        "--reload_multifile=true",
        "--reload_multifile_inactive_secs=-1",
    ]


def _has_loaded(mirror: Mirror, ask: Callable[[str], Any]) -> bool:
    """It serves before it has read anything, and would greet the user with "No dashboards are active"."""
    return mirror.scalar_folders <= set(ask("/data/plugin/scalars/tags"))


def landing(attempt: LocatedAttempt, alone: bool) -> str:
    """The address of an attempt's scalars, relative to the viewer. ``alone`` hides the other attempts."""
    # It unfolds only the first names of the alphabet, so the loss would be out of sight.
    names = [name for name in attempt.attempt.last_metrics if name.isprintable()] or ["loss"]
    names.sort(key=lambda name: (name != "loss", "loss" not in name.lower()))
    # Measured step time is stored under other names.
    skipped = "step_time" if attempt.attempt.step_timing else None
    pinned = [name for name in names if name != skipped and len(name) <= _LONGEST_PINNED_NAME][:_PINNED]
    query = {"pinnedCards": json.dumps([{"plugin": "scalars", "tag": name} for name in pinned])}
    if alone:
        query["runFilter"] = f"^{attempt.label}(/|$)"
    return f"?{urlencode(query, quote_via=quote)}#timeseries"


TENSORBOARD = Backend(
    "tensorboard", "TensorBoard", ("scalars", "traces"), _arguments, _has_loaded, "follow-tensorboard.js"
)
