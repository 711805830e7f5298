"""What the tabs of a run's page share. Their templates extend ``run_tab.html``."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import Response

from mldiag.console.choice import Choice
from mldiag.console.request_context import RequestContext
from mldiag.viewers.located import LocatedAttempt, polling_interval


async def run_tab(
    visit: RequestContext,
    template: str,
    more: Callable[[LocatedAttempt], Mapping[str, Any]] = lambda attempt: {},
    live: bool = True,
) -> Response:
    """Waits for the run to start. If ``live``, its ``data-part`` elements are kept current while it runs."""
    choice = Choice.of(visit.request)

    def read() -> dict[str, Any]:
        located, chosen = visit.follow(choice)
        info = chosen.run.info(chosen.attempt.id)
        return {
            "located": located,
            "chosen": chosen,
            "alone": choice.names_an_attempt,
            "may_edit": all(map(visit.visitor.may_edit, located.pipelines)),
            "task_url": visit.task_url(chosen, info),
            "elsewhere": chosen.run.links(chosen.attempt.id),
            "has_vertex": bool(visit.settings.vertex_tensorboard),
            "info": info,
            "interval": polling_interval(located),
            "now": time.time(),
            **more(chosen),
        }

    values = await visit.patiently(read)
    return visit.page(template, values, values["interval"] if live and values["located"].running else None)
