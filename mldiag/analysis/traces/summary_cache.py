"""Keeps the summaries that a reader had to compute, since a reader does not write to the store."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

import mldiag
from mldiag.model.trace_summary import TraceSummary
from mldiag.settings import user_folder
from mldiag.store.backends.files import write_bytes
from mldiag.store.formats.records import encode
from mldiag.store.formats.trace_summaries import decode_summary

_FILES_KEPT = 2000  # of about 10 kB each


def cached_summary(trace: str, compute: Callable[[], TraceSummary]) -> TraceSummary:
    """Returns the summary of the trace with this unique name. A cache that cannot be used only costs time."""
    name = hashlib.sha256(f"{mldiag.__version__} {trace}".encode(errors="replace")).hexdigest()
    path = None
    with contextlib.suppress(OSError):
        path = user_folder("XDG_CACHE_HOME", ".cache") / "summaries" / f"{name}.json"
        if summary := decode_summary(path.read_bytes()):
            return summary
    summary = compute()
    if path:
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_bytes(path, encode(summary))
            _remove_oldest(path.parent)
    return summary


def _remove_oldest(folder: Path) -> None:
    if len(files := list(folder.glob("*.json"))) > _FILES_KEPT:
        for path in sorted(files, key=lambda path: path.stat().st_mtime)[: len(files) - _FILES_KEPT]:
            path.unlink(missing_ok=True)
