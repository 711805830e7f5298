"""Requests to every route of the console, made from the app itself, so that a new route is covered too."""

import dataclasses
import functools
import re

from fastapi.routing import APIRoute, iter_route_contexts

from mldiag.console.app import create_app
from mldiag.settings import load_settings
from tests.support.stored import Writer

SECRET = "classified"  # in all that the run holds
_NAMING_A_RUN = ("run", "pipeline_run_of")


def guarded_run(store, task):
    writer = Writer(store, task=task, name=f"{SECRET}-name", host=f"{SECRET}-host", config={"x": SECRET})
    return writer.record([0, 1], {"loss": [2, 1], f"{SECRET}-metric": [1, 2]}).print(f"{SECRET}\n")


@functools.cache
def all_routes():
    routes = list(iter_route_contexts(create_app(load_settings()).routes))
    handled = [route for route in routes if isinstance(route.original_route, APIRoute)]
    assert [route.path for route in routes if route not in handled] == ["/static"]
    return [(method, route) for route in handled for method in sorted(route.methods)]


def requests_about(run_id, instance="none", task=None):
    """As (method, path, options for httpx): each route bare, and with the run wherever one can go."""
    for method, route in all_routes():
        known = {"run": run_id, "backend": "tensorboard", "path": "data/runs", "instance": instance}
        known |= dataclasses.asdict(task) if task else {}
        path = re.sub(r"\{(\w+)[^}]*\}", lambda name: known.get(name[1], "loss"), route.path)  # noqa: B023
        for name in (None, *_NAMING_A_RUN):
            query = {"name": "loss", **({name: run_id} if name else {})}
            yield method, path, {"params": query} if method == "GET" else {"params": query, "json": {}}
