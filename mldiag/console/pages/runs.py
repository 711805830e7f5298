"""The list of runs."""

from __future__ import annotations

import time
from typing import Any

from fastapi import APIRouter, Response

from mldiag.console.visit import Visiting
from mldiag.store.catalog import Store

router = APIRouter()


@router.get("/")
async def runs(visit: Visiting) -> Response:
    def read() -> dict[str, Any]:
        store = Store(visit.settings.store)
        runs = [run for run in store.runs() if visit.visitor.may_read(run.task and run.task.of_pipeline)]
        return {"store": store, "runs": runs[:100], "total": len(runs), "now": time.time()}

    return visit.page("runs.html", await visit.patiently(read))
