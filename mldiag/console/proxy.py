"""The only way to a viewer. It passes on what is listed here and nothing else, so never a cookie."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from urllib.parse import quote, urlencode

import httpx
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from starlette.exceptions import HTTPException

from mldiag import __version__
from mldiag.console.launches import Launches, pool_of
from mldiag.console.rendering import Notice, root_of
from mldiag.console.state import Console
from mldiag.console.visit import Visit, Visiting
from mldiag.model.links import from_url_segment
from mldiag.viewers import xprof
from mldiag.viewers.pool import BACKENDS
from mldiag.viewers.process import Viewer

_REQUEST_HEADERS = {b"accept", b"accept-encoding", b"content-type", b"x-tensorboard-feature-flags"}
_RESPONSE_HEADERS = (
    *("cache-control", "content-disposition", "content-encoding", "content-length"),
    *("content-security-policy", "content-type", "expires", "vary", "x-content-type-options"),
)
_LARGEST_BODY = 1_000_000
_SECONDS_FOR_A_RELOAD = 3.0


router = APIRouter()


@router.api_route("/viewers/{backend}/{run}/{path:path}", methods=["GET", "POST"])
async def forward(visit: Visiting) -> Response:
    return await visit.console.part(Proxy).forward(visit)


class Proxy:
    def __init__(self, console: Console) -> None:
        self._pool, self._launches = console.part(pool_of), console.part(Launches)
        # A bare transport keeps no cookies, follows no redirect and asks no proxy of the environment.
        self._transport = httpx.AsyncHTTPTransport(
            trust_env=False, limits=httpx.Limits(max_connections=None, max_keepalive_connections=0)
        )

    async def close(self) -> None:
        await self._transport.aclose()

    async def forward(self, visit: Visit) -> Response:
        request = visit.request
        backend = BACKENDS.get(request.path_params["backend"])
        path, parameters = request.path_params["path"], request.query_params.multi_items()
        if backend is None or {".", ".."} & set(path.split("/")):
            raise HTTPException(404)
        if refusal := xprof.refusal(path, parameters):
            return PlainTextResponse(f"Refused: {refusal}", 403)
        body = await _body_of(request)
        run_id = from_url_segment(request.path_params["run"])
        viewer = self._pool.serving(backend, run_id) or await self._launches.resume(visit, backend, run_id)
        if request.headers.get("sec-fetch-dest") == "document":
            await asyncio.to_thread(viewer.mirror.refresh, backend.shows, _SECONDS_FOR_A_RELOAD)
        else:
            viewer.mirror.refresh(backend.shows)

        script = None if path else backend.page_script
        # A page that gains a script must come uncompressed.
        passed = _REQUEST_HEADERS - {b"accept-encoding"} if script else _REQUEST_HEADERS
        headers = [(name, value) for name, value in request.headers.raw if name in passed]
        # Encoded afresh from what was checked, so that the viewer cannot read it in another way.
        url = f"http://127.0.0.1:{viewer.port}/{quote(path)}?{urlencode(parameters)}".removesuffix("?")
        try:
            sent = httpx.Request(request.method, url, headers=headers, content=body)
            answer = await self._transport.handle_async_request(sent)
            return await _relayed(request, viewer, answer, script)
        except httpx.TransportError:
            text = f"{backend.title} stopped while it was answering. Reload the page to start it again."
            raise Notice("The viewer stopped", text, status=502) from None


async def _body_of(request: Request) -> bytes:
    body = b""
    async for part in request.stream():
        body += part
        if len(body) > _LARGEST_BODY:
            raise Notice("The request is too large", "A viewer takes no uploads.", status=413)
    return body


async def _relayed(request: Request, viewer: Viewer, answer: httpx.Response, script: str | None) -> Response:
    headers = {name: answer.headers[name] for name in _RESPONSE_HEADERS if name in answer.headers}
    headers |= {"x-frame-options": "SAMEORIGIN", "referrer-policy": "same-origin"}
    headers["x-mldiag-mirror"] = _state_of(viewer)
    if answer.has_redirect_location:
        depth = request.path_params["path"].count("/")
        target = answer.headers["location"].removeprefix(f"http://127.0.0.1:{viewer.port}")
        headers["location"] = f"./{'../' * depth}{target.lstrip('/')}" if target[:1] == "/" else target
    if script and request.method == "GET":
        tag = f'<script src="{root_of(request)}static/{script}?{__version__}"></script>'
        headers.pop("content-length", None)
        return Response(await answer.aread() + tag.encode(), answer.status_code, headers)

    async def parts() -> AsyncIterator[bytes]:
        try:
            async for part in answer.aiter_raw():
                yield part
        finally:
            await answer.aclose()

    return StreamingResponse(parts(), answer.status_code, headers)


def _state_of(viewer: Viewer) -> str:
    """For the script in the viewer's page."""
    mirror, shown = viewer.mirror, viewer.backend.shows
    if problem := mirror.problem(shown):
        return f"failing {quote(problem[:500], errors='replace')}"
    return "complete" if mirror.complete(shown) else "live"
