"""Sums up a run's profiles, alerts and findings for its row in a list."""

from __future__ import annotations

import time
from typing import Any

from mldiag.analysis.findings.explanation import explain, measurements_of
from mldiag.model.alerts import ALERTS
from mldiag.model.findings import KINDS
from mldiag.model.names import non_finite_loss
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.attempts import Attempt
from mldiag.store.formats.trace_summaries import trace_files
from mldiag.store.profiles import profiles_of
from mldiag.store.run import Run

_MOST_SUMMARIES = 16  # each costs a request


def marks_of(run: Run, attempt: Attempt) -> dict[str, Any]:
    """Returns the marks of one attempt. Raises StoreError."""
    writers = run.writers(attempt.id)
    findings = explain(measurements_of(writers, _stored_summaries(run, attempt))).findings
    alerts = [event.kind for writer in writers for event in writer.events if event.kind in ALERTS]
    return {
        "profile_count": len({c.session for w in writers for c in w.captures if c.state == "done"}),
        "alerts": list(dict.fromkeys(alerts)),
        "alert_count": len(alerts),
        "finding": findings[0].summary if findings else None,
        "finding_title": KINDS[findings[0].kind] if findings else None,
        "non_finite_loss": non_finite_loss(run.last_metrics),
    }


def _stored_summaries(run: Run, attempt: Attempt) -> list[TraceSummary]:
    """Returns the summaries of the newest session, which the run's page uses for its findings too."""
    if attempt.state == "running":  # it is read again every few seconds
        return []
    profiles = profiles_of(run.writers(attempt.id), [], time.time(), str)
    done = [profile for profile in profiles if profile.state == "done"]
    ranks = trace_files(run.source, done[-1]) if done else []
    found = [files.summary() for files in ranks] if len(ranks) <= _MOST_SUMMARIES else []
    return [summary for summary in found if summary and all(found)]
