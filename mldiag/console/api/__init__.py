"""The JSON API, with a file for each subject. Within a version, routes and fields are only ever added."""

from mldiag.console.api import (
    clues,
    edits,
    export,
    failures,
    findings,
    fleet,
    instances,
    logs,
    openapi,
    performance,
    pipeline_run,
    profiles,
    runs,
    search,
    series,
    sweeps,
)

PREFIX = "/api/v1"
_SUBJECTS = (search, runs, edits, series, logs, profiles, instances, export, failures, findings, performance)
ROUTERS = [each.router for each in (*_SUBJECTS, sweeps, clues, pipeline_run, fleet, openapi)]
