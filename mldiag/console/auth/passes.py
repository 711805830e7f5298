"""On the viewers' own server: exchanges a signed link for a pass, and admits the pass's holder.

A pass is a path prefix, ``/pass/TOKEN``, which the console's relative addresses carry along. A cookie would
not do: inside Airflow's frame it is a third party's, and browsers drop those.
"""

from __future__ import annotations

import hashlib
import re
import time
from typing import Any, NamedTuple

from fastapi import Request, Response
from itsdangerous import BadData
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mldiag.console.auth.answers import Detour, address_of, form_of, redirect
from mldiag.console.auth.gate import explained
from mldiag.console.auth.grants import LINK_SECONDS, VIEWER_PAGES, VIEWER_PARTS, Grant, Holder, Way, signer
from mldiag.console.auth.principals import ADMITTED_AS
from mldiag.console.rendering import Notice, as_json, path_of, respond

ADDRESSES = re.compile(r"/enter|(?P<prefix>/pass/(?P<token>[^/]+))/.*", re.DOTALL)


class _Pass(NamedTuple):
    holder: Holder
    ends_at: float
    whole: bool  # has all of the user's rights, and not only those on some runs


class Passes:
    """Keeps the rights in memory, because those on many DAGs would not fit into every address."""

    def __init__(self, app: ASGIApp, secret: str, seconds: float) -> None:
        self._app, self._secret, self._seconds = app, secret, seconds
        self._passes: dict[str, _Pass] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = ADDRESSES.fullmatch(path_of(Request(scope))) if scope["type"] == "http" else None
        if found is None:
            await self._app(scope, receive, send)
            return
        request, send = Request(scope, receive), _for_any_frame(send)
        try:
            if found["token"]:
                await self._serve(request, found["prefix"], found["token"], send)
                return
            answer = await self._exchange(request)
        except Detour as detour:
            answer = detour.response
        except Notice as notice:
            answer = await explained(request, notice)
        await answer(scope, receive, send)

    async def _exchange(self, request: Request) -> Response:
        link = (await form_of(request) if request.method == "POST" else request.query_params).get("link", "")
        signed, age = self._read(request, link, "link")
        grant, now = Grant.of(signed), time.monotonic()
        if abs(age) > LINK_SECONDS:
            text = f"A link to a viewer works for {LINK_SECONDS} seconds. If this one is new, the clocks of "
            text += "Airflow and this server differ."
            raise Detour(_way_back(request, "This link has expired", text, 401, grant.way))
        self._passes = {key: each for key, each in self._passes.items() if each.ends_at > now}
        key = hashlib.sha256(link.encode()).hexdigest()[:24]
        whole = grant.way.target.partition("?")[0] == "instances"
        self._passes.setdefault(key, _Pass(Holder(grant), now + self._seconds, whole))
        # It names the way back, which is still wanted when the pass has ended. A long query is left out.
        way = Way(grant.way.console, grant.way.target if len(grant.way.target) < 500 else "")
        token = signer(self._secret, "pass").dumps([way, key])
        return redirect(f"./pass/{token}/{grant.way.target}", 303)

    async def _serve(self, request: Request, prefix: str, token: str, send: Send) -> None:
        (signed_way, key), _ = self._read(request, token, "pass")
        way, held = Way(*signed_way), self._passes.get(key)
        scope = {**request.scope, "root_path": request.scope.get("root_path", "") + prefix}
        inner = Request(scope)
        path = path_of(inner)
        if not path.startswith("/static/"):
            narrow = path == "/instances" and not (held and held.whole)  # the list would have gaps
            if narrow or not (VIEWER_PAGES.fullmatch(path) or VIEWER_PARTS.fullmatch(path)):
                raise Detour(redirect(way.console + address_of(inner)))
            if held is None or held.ends_at <= time.monotonic():
                text = "Access to the viewers is given for a while, and ends when their server restarts."
                raise Detour(_way_back(inner, "Your access has ended", text, 401, way))
            scope[ADMITTED_AS] = held.holder

        async def send_or_explain(message: Message) -> None:
            if message.get("status") == 403 and VIEWER_PAGES.fullmatch(path):
                text = "The link that led here does not cover this. Airflow can check your rights again."
                asked = Way(way.console, address_of(inner))
                raise Detour(_way_back(inner, "This link is for something else", text, 403, asked))
            await send(message)

        await self._app(scope, request.receive, send_or_explain)

    def _read(self, request: Request, token: str, purpose: str) -> tuple[list[Any], float]:
        """What was signed, and how many seconds ago."""
        try:
            signed, at = signer(self._secret, purpose).loads(token, return_timestamp=True)
        except BadData:
            text = "It was changed or cut short, or Airflow and this server differ in viewer_secret. "
            text += "Open the viewer again from Airflow."
            raise Detour(_way_back(request, "This link is not valid", text, 401, None)) from None
        return signed, time.time() - at.timestamp()


def _way_back(request: Request, title: str, text: str, status: int, way: Way | None) -> Response:
    if path_of(request).startswith("/api/"):
        return as_json({"title": title, "message": f"{text} Reload the page.", "details": []}, status)
    values = {"title": title, "text": text, "back": way and way.console + way.target}
    return respond(request, "way_back.html", values, status)


def _for_any_frame(send: Send) -> Send:
    """Airflow's page must be able to frame it. No other site knows the address, so none else can."""

    async def send_changed(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            policies = headers.getlist("content-security-policy")
            del headers["x-frame-options"], headers["content-security-policy"]
            for policy in policies:
                if rest := re.sub(r"frame-ancestors[^;,]*;?", "", policy).strip("; "):
                    headers.append("content-security-policy", rest)
            headers["referrer-policy"] = "same-origin"  # the address is the secret
        await send(message)

    return send_changed
