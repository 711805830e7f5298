"""A console's way to its viewers. Every request is checked against the pipelines that the instance shows."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import quote

from fastapi import APIRouter, Response
from starlette.exceptions import HTTPException

from mldiag.console.rendering import respond
from mldiag.console.request_context import RequestContext, Visiting
from mldiag.console.state import Console
from mldiag.console.viewer_proxy import relay
from mldiag.console.viewer_proxy.instance_rights import instances_of
from mldiag.model.links import from_url_segment, url_segment
from mldiag.viewers import subjects
from mldiag.viewers.backend import Backend
from mldiag.viewers.backends import BACKENDS
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.instance import Instance, run_link
from mldiag.viewers.supervisor_calls import Serving, use

router = APIRouter()


@dataclass(eq=False)
class _NotRunning(Exception):
    why: str
    link: str | None  # starts it


@router.api_route("/viewers/{backend}/{run}/{path:path}", methods=["GET", "POST"])
async def forward(visit: Visiting) -> Response:
    request = visit.request
    backend, name, path = (request.path_params[key] for key in ("backend", "run", "path"))
    if backend not in BACKENDS or {".", ".."} & set(path.split("/")):
        raise HTTPException(404)
    admitted = await relay.check(request, BACKENDS[backend], path)
    if isinstance(admitted, Response):
        return admitted
    title, key = admitted.backend.title, ("view", visit.visitor.name, str(request.url))
    try:
        serving = await visit.console.patience.wait(
            key, f"Starting {title}", lambda: _serving(visit, admitted.backend, name, admitted.is_a_reload)
        )
    except _NotRunning as ended:
        if admitted.route.kind != "page":
            return relay.plainly(f"{title} is not running. {ended.why}", 410, f"stopped {quote(ended.why)}")
        return respond(
            request, "instance_stopped.html", {"title": title, "why": ended.why, "link": ended.link}, 410
        )
    return await visit.console.part(_relay_of).forward(admitted, serving)


def _relay_of(console: Console) -> relay.Relay:
    return relay.Relay(console.embedded, framed_elsewhere=bool(console.options.viewer_secret))


def _serving(visit: RequestContext, backend: Backend, name: str, reload: bool) -> Serving:
    """Asks the store nothing while the instance runs."""
    instances = visit.console.part(instances_of)
    for _ in range(3):
        instance = _find(visit, backend, name)
        visit.require(instance.pipelines)
        if serving := use(instance, reload):
            # Its mirrors may have gained a pipeline while the rights were being checked.
            visit.require(_find(visit, backend, name).pipelines - instance.pipelines)
            return serving
        instance = _find(visit, backend, name)
        if not (instance.active or instance.resumes):
            raise _NotRunning(instance.ending or "", instance.link)
        showing = subjects.of_instance(instance, visit.locate, visit.settings, visit.options)
        instances.open(backend, showing, instance.owner, renew=False)
    raise ViewerError(f"{backend.title} ends as soon as it has started.")


def _find(visit: RequestContext, backend: Backend, name: str) -> Instance:
    of_one_run = "." not in name
    if instance := visit.console.part(instances_of).at(backend, name):
        return instance
    if of_one_run:
        visit.locate(from_url_segment(name))  # a store that cannot be read is the better explanation
    link = run_link(backend.name, url_segment(from_url_segment(name))) if of_one_run else None
    raise _NotRunning("It has been deleted, or was never started.", link)
