"""Authenticates requests to a console outside Airflow."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import ipaddress
import os
import secrets
from pathlib import Path
from urllib.parse import quote

from fastapi import Request, Response
from itsdangerous import BadData, TimestampSigner

from mldiag.console.auth.limits import read_form
from mldiag.console.auth.origins import requested_site
from mldiag.console.auth.peers import OwnerCheck
from mldiag.console.auth.principals import Principal
from mldiag.console.rendering import (
    EarlyResponse,
    Notice,
    accepts_html,
    path_of,
    redirect,
    relative_url,
    respond,
)
from mldiag.model.folders import make_private_folder
from mldiag.settings import ConsoleSettings, local_user, user_folder

_SECONDS_SIGNED_IN = 7 * 24 * 3600
_TOKEN_BYTES = 24


def has_login(options: ConsoleSettings) -> bool:
    return bool(options.console_token or options.console_user_header or options.viewer_secret)


def token_file() -> Path:
    return user_folder("XDG_STATE_HOME", ".local/state") / "console" / "token"


def generated_token() -> str | None:
    """Returns the token of a console without a login, or None if it cannot be stored privately.

    The owner needs it when they connect through another account's proxy. It is kept, so that a sign-in
    survives a restart.
    """
    path = token_file()
    try:
        make_private_folder(path.parent)
        if path.parent.stat().st_uid != os.geteuid():
            return None
        with contextlib.suppress(FileNotFoundError):
            if len(token := path.read_text(errors="replace").strip()) >= 2 * _TOKEN_BYTES:
                return token
        token = secrets.token_hex(_TOKEN_BYTES)
        path.touch(0o600)
        path.write_text(f"{token}\n")
    except OSError:
        return None
    return token


class SignIn:
    """Accepts the console's owner, a user named by a trusted proxy, or a token or its session cookie."""

    def __init__(self, options: ConsoleSettings, owner: OwnerCheck | None = None) -> None:
        """``owner`` applies only if no login is set. An app without a socket has no peers to check."""
        self._options, self._owner = options, None if has_login(options) else owner
        self._token = generated_token() if self._owner else options.console_token
        self._proxies = [ipaddress.ip_network(each) for each in options.trusted_proxies]
        # The cookie is not the token: it expires, and other ports of the host name receive it too.
        key = _digest(self._token or "")
        self._cookies = TimestampSigner(key, "mldiag.sign-in", digest_method=hashlib.sha256)

    async def authenticate(self, request: Request) -> Principal:
        options = self._options
        if not has_login(options):
            return await self._authenticate_owner(request)
        if name := self._named_user(request):
            return Principal(name, is_admin=name in options.console_admins)
        if options.console_token:
            return await self._authenticate_token(request)
        if options.console_user_header:
            raise Notice("Not signed in", self._missing_name_reason(request), status=401)
        text = "This server needs a signed link from Airflow. Open TensorBoard from a task there."
        raise Notice("Open it from Airflow", text, status=401)

    async def _authenticate_owner(self, request: Request) -> Principal:
        if self._owner is None or await self._owner.is_owner(request.scope):
            return Principal(local_user())
        if self._token:
            return await self._authenticate_token(request)
        text = "Only the user who runs this console may open it. They can share it by setting console_token."
        raise Notice("This is another user's console", text, status=403)

    def _named_user(self, request: Request) -> str | None:
        header = self._options.console_user_header
        # If there are two, one is the client's own, which the proxy has failed to replace.
        names = request.headers.getlist(header) if header and self._from_trusted_proxy(request) else []
        return (
            names[0].encode("latin-1").decode(errors="backslashreplace").strip() if len(names) == 1 else None
        )

    def _from_trusted_proxy(self, request: Request) -> bool:
        try:
            peer = ipaddress.ip_address(request.client.host if request.client else "")
        except ValueError:
            return False
        peer = getattr(peer, "ipv4_mapped", None) or peer
        return any(peer in network for network in self._proxies)

    def _missing_name_reason(self, request: Request) -> str:
        if self._from_trusted_proxy(request):
            return f"The proxy must send the user's name in one {self._options.console_user_header} header."
        peer = request.client.host if request.client else "nowhere"
        return f"Open the console through its proxy. This came from {peer}, which is not in trusted_proxies."

    async def _authenticate_token(self, request: Request) -> Principal:
        if path_of(request) == "/sign-in":
            raise EarlyResponse(
                await self._handle_form(request) if request.method == "POST" else redirect("./")
            )
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if (scheme.lower() == "bearer" and self._is_token(given)) or self._has_cookie(request):
            return Principal(local_user())
        if accepts_html(request):
            raise EarlyResponse(self._form(request, relative_url(request), wrong=False))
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

    async def _handle_form(self, request: Request) -> Response:
        form = await read_form(request)
        next_url = quote(form.get("asked", ""), safe="%?&=+,:/").lstrip("/")
        if not self._is_token(form.get("token", "")):
            return self._form(request, next_url, wrong=True)
        response = redirect(f"./{next_url}", 303)  # relative, so that it cannot lead to another site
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

    def _form(self, request: Request, next_url: str, wrong: bool) -> Response:
        values = {"asked": next_url, "wrong": wrong, "token_file": self._owner and token_file()}
        response = respond(request, "sign_in.html", values, 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


def _cookie_name(request: Request) -> str:
    """Includes the port, because browsers share cookies among all ports of a host name."""
    site = requested_site(request.headers)
    return f"mldiag-{site.port if site else 0}"


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
