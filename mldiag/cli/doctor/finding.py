from __future__ import annotations

from dataclasses import dataclass

OK, WARNING, FAILED = "ok", "warning", "failed"


@dataclass(frozen=True)
class Finding:
    check: str
    state: str  # a warning is for what may be right on this machine, such as no viewers on a worker
    detail: str
    fix: str | None = None
