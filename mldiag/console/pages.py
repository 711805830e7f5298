"""The list of runs, and a run's page."""

from __future__ import annotations

import time
from typing import Any

from fastapi import Request, Response

from mldiag.console.choice import Choice
from mldiag.console.log_ends import LogEnds
from mldiag.console.patience import Patience
from mldiag.console.rendering import respond
from mldiag.console.session_summaries import SessionSummaries
from mldiag.settings import Settings
from mldiag.store.catalog import Store
from mldiag.viewers.located import polling_interval

_LISTED_RUNS = 100
_READING = "Reading the store"


class Pages:
    def __init__(self, settings: Settings, patience: Patience) -> None:
        self._settings, self._patience = settings, patience
        self._logs, self._summaries = LogEnds(), SessionSummaries()

    async def runs(self, request: Request) -> Response:
        return respond(request, "runs.html", await self._patience.wait("runs", _READING, self._read_runs))

    async def run(self, request: Request) -> Response:
        choice = Choice.of(request)
        values = await self._patience.wait(("page", choice), _READING, lambda: self._read_run(choice))
        refresh = polling_interval(values["located"]) if values["located"].running else None
        return respond(request, "run.html", values, refresh=refresh)

    def _read_runs(self) -> dict[str, Any]:
        store = Store(self._settings.store)
        runs = store.runs()
        return {"store": store, "runs": runs[:_LISTED_RUNS], "total": len(runs), "now": time.time()}

    def _read_run(self, choice: Choice) -> dict[str, Any]:
        located, chosen = choice.find(self._settings)
        run, attempt = chosen.run, chosen.attempt
        return {
            "located": located,
            "chosen": chosen,
            "alone": choice.names_an_attempt,
            "info": run.info(attempt.id),
            "events": [event for event in run.events if event["attempt"] == attempt.id],
            "summaries": self._summaries.of(chosen),
            "log": self._logs.of(chosen),
            "now": time.time(),
        }
