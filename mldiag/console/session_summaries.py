"""Sessions' stored summaries. Each is read once, though a page asks again and again."""

from __future__ import annotations

import threading

from mldiag.console.state import Console
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.formats.trace_summaries import trace_files
from mldiag.store.profiles import Profile
from mldiag.store.run import Run

_KEPT = 2000


class SessionSummaries:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: dict[tuple[str, str], TraceSummary] = {}  # the oldest first

    def of(self, run: Run, profile: Profile) -> TraceSummary | None:
        """That of its lowest rank."""
        for files in trace_files(run.source, profile)[:1]:
            key = (run.store, files.path(""))
            if summary := self._known.get(key) or files.summary():
                self._keep(key, summary)
                return summary
        return None

    def _keep(self, key: tuple[str, str], summary: TraceSummary) -> None:
        with self._lock:
            self._known[key] = summary
            if len(self._known) > _KEPT:
                del self._known[next(iter(self._known))]


def session_summaries_of(console: Console) -> SessionSummaries:
    return SessionSummaries()
