"""A run's overview, and the tab with its profile sessions."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response

from mldiag.console.log_ends import LogEnds
from mldiag.console.pages.run_tab import run_tab
from mldiag.console.state import Console
from mldiag.console.visit import Visiting
from mldiag.viewers.located import LocatedAttempt

router = APIRouter()


@router.get("/runs/{run}")
async def overview(visit: Visiting) -> Response:
    def more(chosen: LocatedAttempt) -> dict[str, Any]:
        return {
            "events": chosen.events,
            "profiles": chosen.profiles,
            "log": visit.console.part(_log_ends).of(chosen),
        }

    return await run_tab(visit, "run.html", more)


@router.get("/runs/{run}/sessions")
async def sessions(visit: Visiting) -> Response:
    return await run_tab(visit, "sessions.html")


def _log_ends(console: Console) -> LogEnds:
    return LogEnds()
