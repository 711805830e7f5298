"""A run's "Logs" tab. Its script reads the log through the API."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response

from mldiag.console.pages.run_tab import run_tab
from mldiag.console.request_context import Visiting
from mldiag.viewers.located import LocatedAttempt

router = APIRouter()


@router.get("/runs/{run}/logs")
async def logs_tab(visit: Visiting) -> Response:
    return await run_tab(visit, "logs.html", _suggestions)


def _suggestions(chosen: LocatedAttempt) -> dict[str, Any]:
    kinds = sorted({event.kind for writer in chosen.writers for event in writer.events})
    return {"names": [*sorted(chosen.attempt.last_metrics), "system", *kinds]}
