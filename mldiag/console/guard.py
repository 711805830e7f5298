"""What stands before a console that is served alone: only its own names, and no other site's requests."""

from __future__ import annotations

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_FIRST_SEGMENTS = ("", "api", "charts", "instances", "reference", "runs", "static", "tensorboard", "viewers")


class Guard:
    """Also takes ``console_url``'s path off a request, where a reverse proxy has left it on."""

    def __init__(self, app: ASGIApp, console_url: str | None) -> None:
        self._app, self._console_url = app, console_url
        self._prefix = urlsplit(console_url or "").path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            path, prefix = scope["path"], self._prefix
            if problem := refusal(scope["method"], Headers(scope=scope), self._console_url):
                app = PlainTextResponse(f"Refused: {problem}\n", 403)
            elif prefix and path == prefix:
                app = RedirectResponse(f"./{prefix.rpartition('/')[2]}/", 302)
            elif path.startswith(f"{prefix}/") and path[len(prefix) :].split("/")[1] in _FIRST_SEGMENTS:
                scope = {**scope, "path": path[len(prefix) :]}
        await app(scope, receive, send)


def refusal(method: str, headers: Headers, console_url: str | None) -> str | None:
    public = _site(console_url or "")
    host = headers.get("host", "")
    asked = _site(f"http://{host}")
    # Any other name may be a foreign site's, pointed at this machine. The port may be a tunnel's.
    if asked is None or asked[1] not in (*_LOOPBACK, *(public[1:2] if public else ())):
        return f"this console does not answer to the name {host!r}. Set console_url to its public address."
    if "origin" in headers:
        origin = _site(headers["origin"])
        if origin is None or origin not in (asked, public):
            return "the request comes from another site."
    # Browsers send no Origin for images, scripts and frames. A link from another site is welcome.
    followed_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not followed_link:
        return "the request comes from another site."
    return None


def _site(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.scheme in _DEFAULT_PORTS and "@" not in parts.netloc:
            return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
    except ValueError:
        pass
    return None
