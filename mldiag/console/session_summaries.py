"""The stored summaries that a run's page shows. Each is read once, though the page asks again and again."""

from __future__ import annotations

import threading

from mldiag.model.trace_summary import TraceSummary
from mldiag.store.trace_summaries import trace_files
from mldiag.viewers.located import LocatedAttempt

_SESSIONS_SHOWN = 10
_KEPT = 500


class SessionSummaries:
    def __init__(self, console: object = None) -> None:
        self._lock = threading.Lock()
        self._known: dict[tuple[str, str], TraceSummary] = {}  # the oldest first

    def of(self, attempt: LocatedAttempt) -> dict[str, TraceSummary]:
        """For the newest sessions, by id: that of the lowest rank."""
        found = {}
        for profile in [each for each in attempt.profiles if each.path][-_SESSIONS_SHOWN:]:
            for files in trace_files(attempt.run.source, profile)[:1]:
                key = (attempt.run.store, files.path(""))
                if summary := self._known.get(key) or files.summary():
                    found[profile.id] = summary
                    self._keep(key, summary)
        return found

    def _keep(self, key: tuple[str, str], summary: TraceSummary) -> None:
        with self._lock:
            self._known[key] = summary
            if len(self._known) > _KEPT:
                del self._known[next(iter(self._known))]
