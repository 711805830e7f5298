"""The result of one of the doctor's checks."""

from __future__ import annotations

from dataclasses import dataclass

OK, WARNING, FAILED = "ok", "warning", "failed"


@dataclass(frozen=True)
class CheckResult:
    """What one check found, and how to fix it unless it is OK."""

    check: str
    state: str  # A warning marks what may be intended, such as a worker without viewers.
    detail: str
    fix: str | None = None
