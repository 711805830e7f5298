"""On the viewers' own server, exchanges a signed link for a session and authenticates requests by it.

The session's token is a path prefix, ``/pass/TOKEN``, which the console's relative URLs preserve. A cookie
would not work: inside Airflow's frame it is a third-party cookie, and browsers drop those.
"""

from __future__ import annotations

import hashlib
import math
import re
import time
from typing import Any, NamedTuple

from cachetools import TTLCache
from fastapi import Request, Response
from itsdangerous import BadData
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mldiag.console.auth.limits import read_form
from mldiag.console.auth.middleware import error_response
from mldiag.console.auth.principals import PRINCIPAL_KEY
from mldiag.console.auth.signed_links import (
    LINK_SECONDS,
    SESSION_PATHS,
    VIEWER_PAGES,
    VIEWER_RESOURCES,
    LinkPrincipal,
    LinkTarget,
    SignedLink,
    signer,
)
from mldiag.console.rendering import EarlyResponse, Notice, as_json, path_of, redirect, relative_url, respond


class _ViewerSession(NamedTuple):
    """The user of a session, with the rights from their link."""

    principal: LinkPrincipal
    has_all_rights: bool  # and not only the rights on some runs


class ViewerSessionMiddleware:
    """Handles ``/enter`` and ``/pass/``. Rights stay in memory, as they may not fit in a URL."""

    def __init__(self, app: ASGIApp, secret: str, seconds: float) -> None:
        self._app, self._secret = app, secret
        self._sessions: TTLCache[str, _ViewerSession] = TTLCache(math.inf, seconds)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = SESSION_PATHS.fullmatch(path_of(Request(scope))) if scope["type"] == "http" else None
        if found is None:
            await self._app(scope, receive, send)
            return
        request, send = Request(scope, receive), _allow_framing(send)
        try:
            if found["token"]:
                await self._serve(request, found["prefix"], found["token"], send)
                return
            answer = await self._exchange(request)
        except EarlyResponse as early:
            answer = early.response
        except Notice as notice:
            answer = await error_response(request, notice)
        await answer(scope, receive, send)

    async def _exchange(self, request: Request) -> Response:
        token = (await read_form(request) if request.method == "POST" else request.query_params).get(
            "link", ""
        )
        signed, age = self._read(request, token, "link")
        link = SignedLink.of(signed)
        if abs(age) > LINK_SECONDS:
            text = f"A link to a viewer works for {LINK_SECONDS} seconds. If this one is new, the clocks of "
            text += "Airflow and this server differ."
            raise EarlyResponse(_error_page(request, "This link has expired", text, 401, link.target))
        key = hashlib.sha256(token.encode()).hexdigest()[:24]
        has_all_rights = link.target.path.partition("?")[0] == "instances"
        self._sessions.setdefault(key, _ViewerSession(LinkPrincipal(link), has_all_rights))
        # The token holds the target, for the link back once the session has ended. A long query is left out.
        target = LinkTarget(link.target.console, link.target.path if len(link.target.path) < 500 else "")
        token = signer(self._secret, "pass").dumps([target, key])
        return redirect(f"./pass/{token}/{link.target.path}", 303)

    async def _serve(self, request: Request, prefix: str, token: str, send: Send) -> None:
        (signed_target, key), _ = self._read(request, token, "pass")
        target, session = LinkTarget(*signed_target), self._sessions.get(key)
        scope = {**request.scope, "root_path": request.scope.get("root_path", "") + prefix}
        inner = Request(scope)
        path = path_of(inner)
        if not path.startswith("/static/"):
            # With only some of the user's rights, the list of instances would have gaps.
            narrow = path == "/instances" and not (session and session.has_all_rights)
            if narrow or not (VIEWER_PAGES.fullmatch(path) or VIEWER_RESOURCES.fullmatch(path)):
                raise EarlyResponse(redirect(target.console + relative_url(inner)))
            if session is None:
                text = "Access to the viewers is given for a while, and ends when their server restarts."
                raise EarlyResponse(_error_page(inner, "Your access has ended", text, 401, target))
            scope[PRINCIPAL_KEY] = session.principal

        async def send_or_explain(message: Message) -> None:
            if message.get("status") == 403 and VIEWER_PAGES.fullmatch(path):
                text = "The link that led here does not cover this. Airflow can check your rights again."
                asked = LinkTarget(target.console, relative_url(inner))
                raise EarlyResponse(_error_page(inner, "This link is for something else", text, 403, asked))
            await send(message)

        await self._app(scope, request.receive, send_or_explain)

    def _read(self, request: Request, token: str, purpose: str) -> tuple[list[Any], float]:
        """Verifies a token, and returns its payload and its age in seconds."""
        try:
            signed, at = signer(self._secret, purpose).loads(token, return_timestamp=True)
        except BadData:
            text = "It was changed or cut short, or Airflow and this server differ in viewer_secret. "
            text += "Open the viewer again from Airflow."
            raise EarlyResponse(_error_page(request, "This link is not valid", text, 401, None)) from None
        return signed, time.time() - at.timestamp()


def _error_page(request: Request, title: str, text: str, status: int, target: LinkTarget | None) -> Response:
    """Explains why access failed, with a link through Airflow if the target is known."""
    if path_of(request).startswith("/api/"):
        return as_json({"title": title, "message": f"{text} Reload the page.", "details": []}, status)
    values = {"title": title, "text": text, "back": target and target.console + target.path}
    return respond(request, "link_error.html", values, status)


def _allow_framing(send: Send) -> Send:
    """Lets Airflow's page frame the response. No other site knows the URL, so none else can."""

    async def send_changed(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            policies = headers.getlist("content-security-policy")
            del headers["x-frame-options"], headers["content-security-policy"]
            for policy in policies:
                if rest := re.sub(r"frame-ancestors[^;,]*;?", "", policy).strip("; "):
                    headers.append("content-security-policy", rest)
            headers["referrer-policy"] = "same-origin"  # the URL is the secret
        await send(message)

    return send_changed
