"""Sums up a run's profiles, alerts and findings for its row in a list."""

from __future__ import annotations

import math
from typing import Any

from mldiag.analysis.findings.explanation import explain, measurements_of
from mldiag.model.alerts import ALERTS
from mldiag.model.names import is_loss
from mldiag.store.attempts import Attempt
from mldiag.store.run import Run


def marks_of(run: Run, attempt: Attempt) -> dict[str, Any]:
    """Returns the marks of one attempt. They come from its statuses, so they cost no request."""
    writers = run.writers(attempt.id)
    findings = explain(measurements_of(writers)).findings
    broken = (name for name, value in run.last_metrics.items() if is_loss(name) and not math.isfinite(value))
    return {
        "profile_count": len({c.session for w in writers for c in w.captures if c.state == "done"}),
        "alerts": list(dict.fromkeys(e.kind for w in writers for e in w.events if e.kind in ALERTS)),
        "finding": findings[0].summary if findings else None,
        "non_finite_loss": next(broken, None),
    }
