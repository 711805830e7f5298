"""What stands before a console that is served alone: only its own names, and no other site's requests."""

from __future__ import annotations

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from mldiag.console.auth import passes
from mldiag.console.auth.sites import asked_site, from_another_site, site_of

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_FIRST_SEGMENTS = (
    *("", "api", "charts", "instances", "reference", "runs", "static", "tensorboard", "viewers"),
    *("enter", "pass", "sign-in"),
)


class Guard:
    """Also takes the path of its public addresses off a request, where a reverse proxy has left it on.

    ``any_name`` is for a console that admits only by a secret. A foreign site can point its name at this
    machine, but the browser then has no cookie for it.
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
        asked, own_address = asked_site(headers), (scope.get("server") or [None])[0]
        # Any other name may be a foreign site's, pointed at this machine. The port may be a tunnel's.
        if asked is None or not (self._any_name or asked.name in (*self._names, own_address)):
            host = headers.get("host", "")
            return (
                f"this console does not answer to the name {host!r}. Set console_url to its public address."
            )
        # These come from Airflow's site. They hold their own secret, and no cookie counts for them.
        if passes.ADDRESSES.fullmatch(scope["path"]):
            return None
        if from_another_site(scope["method"], headers, self._urls, framed=False):
            return "the request comes from another site."
        return None
