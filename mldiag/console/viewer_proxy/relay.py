"""Passes a request on to a viewer: only what is listed here and in its routes, so never a cookie."""

from __future__ import annotations

import re
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from mldiag import __version__
from mldiag.viewers.backend import Backend
from mldiag.viewers.routes import Refused, Route, admit
from mldiag.viewers.servers import SECRET_HEADER
from mldiag.viewers.supervisor_calls import Serving

if TYPE_CHECKING:
    import httpx

MIRROR_HEADER = "x-mldiag-mirror"  # for the script in the viewer's page

_REQUEST_HEADERS = {b"accept", b"accept-encoding", b"content-type", b"x-tensorboard-feature-flags"}
_RESPONSE_HEADERS = (
    *("cache-control", "content-disposition", "content-encoding", "content-length"),
    *("content-type", "expires", "vary"),
)
_OWN_HEADERS = {
    "x-frame-options": "SAMEORIGIN",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_LARGEST_BODY = 1_000_000
# A browser enforces these as well as the viewer's own policy, which lets in scripts from Google and a CDN.
_THIS_HOST_ONLY = (
    "default-src 'self' blob: data:; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline' data:; frame-src 'self'; worker-src 'self' blob:; "
    "object-src 'none'; base-uri 'self'; form-action 'self'"
)
_NO_SCRIPT = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
)


@dataclass(frozen=True)
class Admitted:
    request: Request
    backend: Backend
    route: Route
    path: str
    parameters: list[tuple[str, str]]
    body: bytes

    @property
    def is_a_reload(self) -> bool:
        return self.route.kind == "page" and not self.path


async def check(request: Request, backend: Backend, path: str) -> Admitted | Response:
    """A response is the refusal."""
    try:
        route, parameters = admit(backend.routes, request.method, path, request.query_params.multi_items())
    except Refused as refusal:
        return plainly(f"Refused: {refusal}", 403)
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > _LARGEST_BODY:
            return plainly("Refused: a viewer takes no uploads.", 413)
    return Admitted(request, backend, route, path, parameters, bytes(body) if route.post else b"")


def plainly(text: str, status: int, mirror: str | None = None) -> Response:
    headers = {**_OWN_HEADERS, "content-security-policy": _NO_SCRIPT, "cache-control": "no-store"}
    return PlainTextResponse(f"{text}\n", status, headers | ({MIRROR_HEADER: mirror} if mirror else {}))


class Relay:
    def __init__(self, embedded: bool, framed_elsewhere: bool = False) -> None:
        import httpx  # slow, and most pages do without it

        self._embedded, self._framed_elsewhere = embedded, framed_elsewhere
        # A bare transport keeps no cookies, follows no redirect and asks no proxy of the environment.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        # It speaks plain HTTP to loopback, and loading certificates would delay the first click.
        unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._transport = httpx.AsyncHTTPTransport(verify=unused, trust_env=False, limits=limits)

    async def close(self) -> None:
        await self._transport.aclose()

    async def forward(self, admitted: Admitted, serving: Serving) -> Response:
        import httpx

        request = admitted.request
        first = "viewer-storage.js" if self._framed_elsewhere and admitted.route.kind == "page" else None
        last = admitted.backend.page_script if admitted.is_a_reload else None
        # A page that gains a script must come uncompressed.
        passed = _REQUEST_HEADERS - {b"accept-encoding"} if first or last else _REQUEST_HEADERS
        headers = [(name, value) for name, value in request.headers.raw if name in passed]
        headers.append((SECRET_HEADER.encode(), serving.secret.encode()))
        # Encoded afresh from what was checked, so that the viewer cannot read it in another way.
        target = f"{quote(admitted.path)}?{urlencode(admitted.parameters)}".removesuffix("?")
        url = f"http://127.0.0.1:{serving.port}/{target}"
        try:
            sent = httpx.Request(request.method, url, headers=headers, content=admitted.body)
            answer = await self._transport.handle_async_request(sent)
            headers_back = self._headers(admitted, serving, answer)
            if first or last:
                for changed in ("content-length", "content-encoding"):  # XProf compresses even unasked
                    headers_back.pop(changed, None)
                page = _with_scripts(await answer.aread(), admitted.path, first, last)
                return Response(page, answer.status_code, headers_back)
        except httpx.InvalidURL:
            return plainly("Refused: the address is too long.", 414)
        except httpx.TransportError:
            text = (
                f"{admitted.backend.title} stopped while it was answering. Reload the page to start it again."
            )
            return plainly(text, 502)
        return StreamingResponse(_parts(answer), answer.status_code, headers_back)

    def _headers(self, admitted: Admitted, serving: Serving, answer: httpx.Response) -> dict[str, str]:
        headers = {name: answer.headers[name] for name in _RESPONSE_HEADERS if name in answer.headers}
        headers |= {**_OWN_HEADERS, MIRROR_HEADER: serving.mirror}
        policies = answer.headers.get_list("content-security-policy")
        if self._embedded:
            policies.append(_NO_SCRIPT if admitted.route.kind == "data" else _THIS_HOST_ONLY)
        if policies:
            headers["content-security-policy"] = ", ".join(policies)
        if answer.has_redirect_location:
            target = answer.headers["location"].removeprefix(f"http://127.0.0.1:{serving.port}")
            headers["location"] = f"./{'../' * admitted.path.count('/')}{target.lstrip('/')}"
        return headers


def _with_scripts(page: bytes, path: str, first: str | None, last: str | None) -> bytes:
    static = "../" * (3 + path.count("/")) + "static"
    before, after = (
        f'<script src="{static}/{name}?{__version__}"></script>'.encode() if name else b""
        for name in (first, last)
    )
    doctype = re.search(rb"(?i)<!doctype[^>]*>", page[:4096])  # it counts only before all elements
    start = doctype.end() if doctype else 0
    return page[:start] + before + page[start:] + after


async def _parts(answer: httpx.Response) -> AsyncIterator[bytes]:
    try:
        async for part in answer.aiter_raw():
            yield part
    finally:
        await answer.aclose()
