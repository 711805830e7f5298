"""Admits to a console that is served alone: its owner, a user whom a trusted proxy names, or a token."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
from urllib.parse import quote

from fastapi import Request, Response
from itsdangerous import BadData, TimestampSigner

from mldiag.console.auth.answers import Detour, address_of, form_of, redirect, wants_a_page
from mldiag.console.auth.own_token import own_token, token_file
from mldiag.console.auth.peers import Owner
from mldiag.console.auth.principals import Principal
from mldiag.console.auth.sites import asked_site
from mldiag.console.rendering import Notice, path_of, respond
from mldiag.settings import ConsoleSettings, local_user

_SECONDS_SIGNED_IN = 7 * 24 * 3600


def has_a_login(options: ConsoleSettings) -> bool:
    return bool(options.console_token or options.console_user_header or options.viewer_secret)


class SignIn:
    def __init__(self, options: ConsoleSettings, owner: Owner | None = None) -> None:
        """``owner`` counts where no login is set. An app that has no socket, and so no peers, gives none."""
        self._options, self._owner = options, None if has_a_login(options) else owner
        self._token = own_token() if self._owner else options.console_token
        self._proxies = [ipaddress.ip_network(each) for each in options.trusted_proxies]
        # The cookie is not the token: it expires, and other ports of the host name receive it too.
        key = _digest(self._token or "")
        self._cookies = TimestampSigner(key, "mldiag.sign-in", digest_method=hashlib.sha256)

    async def admit(self, request: Request) -> Principal:
        options = self._options
        if not has_a_login(options):
            return await self._owner_only(request)
        if name := self._named_user(request):
            return Principal(name, is_admin=name in options.console_admins)
        if options.console_token:
            return await self._token_holder(request)
        if options.console_user_header:
            raise Notice("Not signed in", self._why_no_name(request), status=401)
        text = (
            "This server shows viewers only to those whom Airflow sends. Open TensorBoard from a task there."
        )
        raise Notice("Open it from Airflow", text, status=401)

    async def _owner_only(self, request: Request) -> Principal:
        if self._owner is None or await self._owner.sent(request.scope):
            return Principal(local_user())
        if self._token:
            return await self._token_holder(request)
        text = "Only the user who runs this console may open it. They can share it by setting console_token."
        raise Notice("This is another user's console", text, status=403)

    def _named_user(self, request: Request) -> str | None:
        header = self._options.console_user_header
        # Of two, one is the client's own, which the proxy has failed to replace.
        names = request.headers.getlist(header) if header and self._from_a_proxy(request) else []
        return (
            names[0].encode("latin-1").decode(errors="backslashreplace").strip() if len(names) == 1 else None
        )

    def _from_a_proxy(self, request: Request) -> bool:
        try:
            peer = ipaddress.ip_address(request.client.host if request.client else "")
        except ValueError:
            return False
        peer = getattr(peer, "ipv4_mapped", None) or peer
        return any(peer in network for network in self._proxies)

    def _why_no_name(self, request: Request) -> str:
        if self._from_a_proxy(request):
            return f"The proxy must send the user's name in one {self._options.console_user_header} header."
        peer = request.client.host if request.client else "nowhere"
        return f"Open the console through its proxy. This came from {peer}, which is not in trusted_proxies."

    async def _token_holder(self, request: Request) -> Principal:
        if path_of(request) == "/sign-in":
            raise Detour(await self._take_form(request) if request.method == "POST" else redirect("./"))
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if (scheme.lower() == "bearer" and self._is_token(given)) or self._has_cookie(request):
            return Principal(local_user())
        if wants_a_page(request):
            raise Detour(self._form(request, address_of(request), wrong=False))
        text = "Send this console's console_token in the header `Authorization: Bearer TOKEN`."
        if self._owner:
            text = f"This is another user's console. Send the token from their file {token_file()} "
            text += "in the header `Authorization: Bearer TOKEN`."
        raise Notice("Not signed in", f"{text} In a browser, reload the page.", status=401)

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(_digest(given.strip()), _digest(self._token or ""))

    def _has_cookie(self, request: Request) -> bool:
        try:
            self._cookies.unsign(request.cookies.get(_cookie_name(request), ""), _SECONDS_SIGNED_IN)
        except BadData:
            return False
        return True

    async def _take_form(self, request: Request) -> Response:
        form = await form_of(request)
        asked = quote(form.get("asked", ""), safe="%?&=+,:/").lstrip("/")
        if not self._is_token(form.get("token", "")):
            return self._form(request, asked, wrong=True)
        response = redirect(f"./{asked}", 303)  # relative, so that it cannot lead to another site
        response.set_cookie(
            _cookie_name(request),
            self._cookies.sign("in").decode(),
            max_age=_SECONDS_SIGNED_IN,
            path=None,  # the form's folder, which is the console's root under any prefix
            secure=request.headers.get("origin", "").startswith("https:"),
            httponly=True,
            samesite="lax",  # a task's link comes from another site
        )
        return response

    def _form(self, request: Request, asked: str, wrong: bool) -> Response:
        values = {"asked": asked, "wrong": wrong, "token_file": self._owner and token_file()}
        response = respond(request, "sign_in.html", values, 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


def _cookie_name(request: Request) -> str:
    """Browsers keep cookies by host name, and two consoles may differ only in their port."""
    site = asked_site(request.headers)
    return f"mldiag-{site.port if site else 0}"


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
