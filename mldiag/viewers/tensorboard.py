"""The TensorBoard backend: how to start it, where to open it, and its allowlist."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from mldiag.viewers import xprof
from mldiag.viewers.allowlist import AllowedRoute, any_text, asset, data, one_of, page, relative_path
from mldiag.viewers.interface import ViewerBackend, run_privately
from mldiag.viewers.located import LocatedAttempt

_PINNED = 4
_DATA = "(?:experiment/defaultExperimentId/)?data"  # its newer dashboards name the one experiment
_LONGEST_PINNED_NAME = 100


def _arguments(folder: Path, port: int) -> list[str]:
    return [*run_privately("tensorboard.main"), f"--logdir={folder}", f"--port={port}", "--reload_interval=1"]


def _has_loaded(folders: set[str], get_json: Callable[[str], Any]) -> bool:
    """Checks for the scalars. TensorBoard serves before it has read any, and would show an empty page."""
    return folders <= set(get_json("/data/plugin/scalars/tags"))


def landing_url(attempt: LocatedAttempt, alone: bool = False) -> str:
    """Returns the URL of an attempt's scalars, relative to the viewer. ``alone`` hides other attempts."""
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


def _plugin(paths: str, *names: str, post: bool = False) -> AllowedRoute:
    """Allows plugin routes that look ``names`` up in what TensorBoard has loaded, and open no file."""
    return data(f"{_DATA}/plugin/(?:{paths})", post, run=relative_path, **dict.fromkeys(names, any_text))


# The projector and the debugger are left out: they read checkpoints and dumps, which no mirror holds.
_ROUTES = (
    page(r"(?:index\.html)?"),
    page("audio|events|graphs|histograms|images"),  # it redirects these to the front page
    page(r"data/plugin_entry\.html", name=one_of("profile")),
    asset(r"index\.js|chart_worker\.js|icon_bundle\.svg|font-roboto/[\w-]+\.woff2", _file_hash=any_text),
    data(f"{_DATA}/(?:environment|experiments|experiment_runs|logdir|notifications|runs|window_properties)"),
    data(f"{_DATA}/plugins_listing"),
    _plugin("(?:audio|distributions|histograms|images|mesh|pr_curves|scalars|text|timeseries)/tags"),
    _plugin("(?:custom_scalars|scalars)/scalars|custom_scalars/(?:download_data|layout)", "tag", "format"),
    _plugin("scalars/scalars_multirun", post=True),
    _plugin("timeseries/timeSeries", "requests", post=True),
    _plugin("timeseries/imageData", "imageId"),
    _plugin("distributions/distributions|histograms/histograms|pr_curves/pr_curves", "tag"),
    _plugin("audio/audio|images/images|mesh/meshes", "tag", "sample"),
    _plugin("audio/individualAudio|images/individualImage", "blob_key", "content_type"),
    _plugin("mesh/data", "tag", "sample", "step", "content_type"),
    _plugin("text/text", "tag", "markdown"),
    _plugin("graphs/(?:graph|info|run_metadata)", "tag", "conceptual", "large_attrs_key", "limit_attr_size"),
    _plugin("hparams/(?:experiment|metric_evals|session_groups)", "request", post=True),
    _plugin("hparams/download_data", "request", "format", "columnsVisibility", post=True),
    *xprof.ROUTES,
)

TENSORBOARD = ViewerBackend(
    "tensorboard",
    "TensorBoard",
    ("scalars", "traces"),
    _arguments,
    _ROUTES,
    asks_at_limit=True,
    has_loaded=_has_loaded,
    page_script="follow-tensorboard.js",
)
