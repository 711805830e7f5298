"""The route that proxies the viewers. It checks each request against the instance's pipelines."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import quote

from fastapi import APIRouter, Response
from starlette.exceptions import HTTPException

from mldiag.console.rendering import respond
from mldiag.console.request_context import Context, RequestContext
from mldiag.console.state import Console
from mldiag.console.viewer_proxy import client
from mldiag.console.viewer_proxy.instance_rights import instances_of
from mldiag.model.links import from_url_segment, url_segment
from mldiag.viewers import subjects
from mldiag.viewers.allowlist import RequestRefused, match_route
from mldiag.viewers.backends import BACKENDS
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.instance import Instance, run_link
from mldiag.viewers.interface import ViewerBackend
from mldiag.viewers.supervisor_calls import ViewerEndpoint, endpoint_of

router = APIRouter()


@dataclass(eq=False)
class _NotRunning(Exception):
    """The instance has stopped, and this request may not restart it."""

    why: str
    link: str | None  # the URL that starts it


@router.api_route("/viewers/{backend}/{run}/{path:path}", methods=["GET", "POST"])
async def forward(context: Context) -> Response:
    request = context.request
    backend, name, path = (request.path_params[key] for key in ("backend", "run", "path"))
    if backend not in BACKENDS or {".", ".."} & set(path.split("/")):
        raise HTTPException(404)
    viewer, query = BACKENDS[backend], request.query_params.multi_items()
    try:
        route, parameters = match_route(viewer.routes, request.method, path, query)
    except RequestRefused as refusal:
        return client.text_response(f"Refused: {refusal}", 403)
    body = await request.body() if request.method == "POST" else b""  # the middleware has bounded it
    allowed = client.AllowedRequest(request, viewer, route, path, parameters, body)
    title, key = viewer.title, ("view", context.principal.name, str(request.url))
    try:
        endpoint = await context.console.single_flight.wait(
            key, f"Starting {title}", lambda: _endpoint(context, viewer, name, allowed.is_reload)
        )
    except _NotRunning as ended:
        if route.kind != "page":
            return client.text_response(
                f"{title} is not running. {ended.why}", 410, f"stopped {quote(ended.why)}"
            )
        return respond(
            request, "instance_stopped.html", {"title": title, "why": ended.why, "link": ended.link}, 410
        )
    return await context.service(_client_of).forward(allowed, endpoint)


def _client_of(console: Console) -> client.ViewerClient:
    return client.ViewerClient(console.embedded, framed_elsewhere=bool(console.options.viewer_secret))


def _endpoint(context: RequestContext, backend: ViewerBackend, name: str, reload: bool) -> ViewerEndpoint:
    """Returns where the viewer listens, restarting it if allowed. While it runs, the store is not read."""
    instances = context.service(instances_of)
    for _ in range(3):
        instance = _find(context, backend, name)
        context.require_access(instance.pipelines)
        if endpoint := endpoint_of(instance, reload):
            # Its mirrors may have gained a pipeline while the rights were being checked.
            context.require_access(_find(context, backend, name).pipelines - instance.pipelines)
            return endpoint
        instance = _find(context, backend, name)
        if not (instance.active or instance.can_resume):
            raise _NotRunning(instance.ending or "", instance.link)
        view = subjects.of_instance(instance, context.resolve_run, context.settings, context.options)
        instances.open(backend, view, instance.owner, renew=False)
    raise ViewerError(f"{backend.title} ends as soon as it has started.")


def _find(context: RequestContext, backend: ViewerBackend, name: str) -> Instance:
    of_one_run = "." not in name
    if instance := context.service(instances_of).at(backend, name):
        return instance
    if of_one_run:
        context.resolve_run(from_url_segment(name))  # a store that cannot be read is the better explanation
    link = run_link(backend.name, url_segment(from_url_segment(name))) if of_one_run else None
    raise _NotRunning("It has been deleted, or was never started.", link)
