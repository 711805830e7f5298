"""The HTML pages. Each has a template of the same name, and most have scripts in ``static``."""

from mldiag.console.pages import (
    api_reference,
    clues,
    fleet,
    lists,
    overview,
    performance,
    pipeline_run,
    run,
    speed,
)

ROUTERS = [
    each.router
    for each in (lists, overview, run, clues, speed, performance, pipeline_run, fleet, api_reference)
]
