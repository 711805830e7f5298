"""Protects against requests from other sites: cross-site request forgery and DNS rebinding."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from mldiag.console.auth.signed_links import SESSION_PATHS

_DEFAULT_PORTS = {"http": 80, "https": 443}
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_FIRST_SEGMENTS = (
    *("", "api", "charts", "instances", "pipelines", "reference", "runs", "static", "sweep", "tensorboard"),
    *("viewers", "enter", "pass", "sign-in"),
)


class Site(NamedTuple):
    """The scheme, host name and port of a URL."""

    scheme: str
    name: str
    port: int


def site_of(url: str | None) -> Site | None:
    try:
        parts = urlsplit(url or "")
        if parts.hostname and parts.scheme in _DEFAULT_PORTS and "@" not in parts.netloc:
            return Site(parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme])
    except ValueError:
        pass
    return None


def requested_site(headers: Headers) -> Site | None:
    """Returns the site that the Host header names."""
    return site_of(f"http://{headers.get('host', '')}")


def is_cross_site(method: str, headers: Headers, own_urls: Iterable[str | None], framed: bool) -> bool:
    """Returns whether another site's page caused the request, other than by a link to a page.

    With ``framed``, another site may also load a page in a frame.
    """
    relation = headers.get("sec-fetch-site")
    if relation == "same-origin":  # set by the browser, so it is right even if a proxy has changed Host
        return False
    if "origin" in headers:
        origin = site_of(headers["origin"])
        if origin is None:
            return True
        # A proxy may have ended TLS, so the scheme is taken from the origin.
        requested = site_of(f"{origin.scheme}://{headers.get('host', '')}")
        if origin not in (requested, *map(site_of, own_urls)):
            return True
    # Browsers send no Origin for images, scripts and frames.
    destinations = ("document", "iframe") if framed else ("document",)
    followed_link = method == "GET" and headers.get("sec-fetch-dest") in destinations
    return relation in ("cross-site", "same-site") and not followed_link


class HostCheckMiddleware:
    """Refuses unknown host names and cross-site requests, for a console outside Airflow.

    It also strips the path prefix of the console's public URLs, if a reverse proxy has left it on.
    ``any_name`` is for a console that requires a secret: a foreign site can point its name at this machine,
    but the browser then has no cookie for it.
    """

    def __init__(
        self, app: ASGIApp, console_url: str | None, viewer_url: str | None = None, *, any_name: bool = False
    ) -> None:
        self._app, self._urls, self._any_name = app, (console_url, viewer_url), any_name
        self._names = {*_LOOPBACK, *(site.name for site in map(site_of, self._urls) if site)}
        self._prefixes = [path for url in self._urls if (path := urlsplit(url or "").path)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            path = scope["path"]
            scope = {**scope, "path": self._without_prefix(path)}
            if problem := self._refusal(scope):
                app = PlainTextResponse(f"Refused: {problem}\n", 403)
            elif path in self._prefixes:
                app = RedirectResponse(f"./{path.rpartition('/')[2]}/", 302)
        await app(scope, receive, send)

    def _without_prefix(self, path: str) -> str:
        for prefix in self._prefixes:
            if path.startswith(f"{prefix}/") and path[len(prefix) :].split("/")[1] in _FIRST_SEGMENTS:
                return path[len(prefix) :]
        return path

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        requested, own_address = requested_site(headers), (scope.get("server") or [None])[0]
        # Any other name may be a foreign site's, pointed at this machine. The port may be a tunnel's.
        if requested is None or not (self._any_name or requested.name in (*self._names, own_address)):
            host = headers.get("host", "")
            return (
                f"this console does not answer to the name {host!r}. Set console_url to its public address."
            )
        # These come from Airflow's site. They carry their own token, and cookies are ignored for them.
        if SESSION_PATHS.fullmatch(scope["path"]):
            return None
        if is_cross_site(scope["method"], headers, self._urls, framed=False):
            return "the request comes from another site."
        return None
