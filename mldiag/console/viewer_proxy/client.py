"""Forwards a request to a viewer. Only listed headers and parameters pass, so cookies never do."""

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
from mldiag.viewers.allowlist import AllowedRoute
from mldiag.viewers.interface import ViewerBackend
from mldiag.viewers.servers import SECRET_HEADER
from mldiag.viewers.supervisor_calls import ViewerEndpoint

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
class AllowedRequest:
    """A request that matched a viewer's allowlist, reduced to what may be forwarded."""

    request: Request
    backend: ViewerBackend
    route: AllowedRoute
    path: str
    parameters: list[tuple[str, str]]
    body: bytes

    @property
    def is_reload(self) -> bool:
        return self.route.kind == "page" and not self.path


def text_response(text: str, status: int, mirror: str | None = None) -> Response:
    headers = {**_OWN_HEADERS, "content-security-policy": _NO_SCRIPT, "cache-control": "no-store"}
    return PlainTextResponse(f"{text}\n", status, headers | ({MIRROR_HEADER: mirror} if mirror else {}))


class ViewerClient:
    """Sends requests to viewers, and adds security headers and scripts to their responses."""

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

    async def forward(self, allowed: AllowedRequest, endpoint: ViewerEndpoint) -> Response:
        import httpx

        request = allowed.request
        first = "viewer-storage.js" if self._framed_elsewhere and allowed.route.kind == "page" else None
        last = allowed.backend.page_script if allowed.is_reload else None
        # A page that gains a script must come uncompressed.
        passed = _REQUEST_HEADERS - {b"accept-encoding"} if first or last else _REQUEST_HEADERS
        headers = [(name, value) for name, value in request.headers.raw if name in passed]
        headers.append((SECRET_HEADER.encode(), endpoint.secret.encode()))
        # Encoded afresh from what was checked, so that the viewer cannot parse it differently.
        target = f"{quote(allowed.path)}?{urlencode(allowed.parameters)}".removesuffix("?")
        url = f"http://127.0.0.1:{endpoint.port}/{target}"
        try:
            sent = httpx.Request(request.method, url, headers=headers, content=allowed.body)
            response = await self._transport.handle_async_request(sent)
            headers_back = self._headers(allowed, endpoint, response)
            if first or last:
                for changed in ("content-length", "content-encoding"):  # XProf compresses even unasked
                    headers_back.pop(changed, None)
                page = _with_scripts(await response.aread(), allowed.path, first, last)
                return Response(page, response.status_code, headers_back)
        except httpx.InvalidURL:
            return text_response("Refused: the address is too long.", 414)
        except httpx.TransportError:
            advice = "Reload the page to start it again."
            return text_response(f"{allowed.backend.title} stopped while it was answering. {advice}", 502)
        return StreamingResponse(_stream(response), response.status_code, headers_back)

    def _headers(
        self, allowed: AllowedRequest, endpoint: ViewerEndpoint, response: httpx.Response
    ) -> dict[str, str]:
        headers = {name: response.headers[name] for name in _RESPONSE_HEADERS if name in response.headers}
        headers |= {**_OWN_HEADERS, MIRROR_HEADER: endpoint.mirror}
        policies = response.headers.get_list("content-security-policy")
        if self._embedded:
            policies.append(_NO_SCRIPT if allowed.route.kind == "data" else _THIS_HOST_ONLY)
        if policies:
            headers["content-security-policy"] = ", ".join(policies)
        if response.has_redirect_location:
            target = response.headers["location"].removeprefix(f"http://127.0.0.1:{endpoint.port}")
            headers["location"] = f"./{'../' * allowed.path.count('/')}{target.lstrip('/')}"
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


async def _stream(response: httpx.Response) -> AsyncIterator[bytes]:
    try:
        async for part in response.aiter_raw():
            yield part
    finally:
        await response.aclose()
