"""The JSON API, with a file for each subject. Within a version, routes and fields are only ever added."""

from mldiag.console.api import (
    export,
    failures,
    instances,
    logs,
    openapi,
    performance,
    profiles,
    runs,
    search,
    series,
)

PREFIX = "/api/v1"
ROUTERS = [
    each.router
    for each in (search, runs, series, logs, profiles, instances, export, failures, performance, openapi)
]
