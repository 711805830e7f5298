"""Host checks, tokens, session cookies and user headers of a console outside Airflow."""

import asyncio
import re

import pytest
from fastapi import Request
from fastapi.testclient import TestClient
from itsdangerous import TimestampSigner

from mldiag import SettingError
from mldiag.console.auth.sign_in import SignIn
from mldiag.console.server import listen, standalone_app, url_of
from mldiag.settings import load_console_settings, load_settings, local_user
from tests.support.routes import all_routes
from tests.support.stored import Writer

TOKEN = "a-token-for-these-tests"

BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(autouse=True)
def run(user):
    Writer(user.store, "r", name="resnet").end()


def served(address="127.0.0.1", peer="127.0.0.1", **settings):
    """In this process, so that any address will do. It has no socket."""
    app = standalone_app(load_settings(settings), load_console_settings(settings), address)

    async def listening(scope, receive, send):
        await app({**scope, "server": (address, 8765)}, receive, send)

    return TestClient(listening, "http://localhost:8765", client=(peer, 1), follow_redirects=False)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "ML.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "other.example@localhost"}, 403),
        ({"Host": "localhost:port"}, 403),
        ({"Host": ""}, 403),
        ({"Host": "other.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Origin": "https://ml.example"}, 200),
        ({"Origin": "https://ml.example:8443"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ],
)
def test_only_the_consoles_own_names_and_pages_are_answered(headers, status):
    with served(console_url="https://ml.example/diag") as client:
        for target in ("/runs/r", "/diag/runs/r", "/static/icon.svg"):
            assert client.get(target, headers=headers).status_code == status


def test_every_page_is_found_when_a_proxy_leaves_the_prefix_on():
    pages = {route.path for method, route in all_routes() if method == "GET" and "{" not in route.path}
    with served(console_url="https://ml.example/diag") as client:
        for page in pages:
            assert client.get(f"/diag{page}").status_code == client.get(page).status_code, page


def test_the_prefix_without_its_slash_leads_to_the_list():
    with served(console_url="https://ml.example/diag") as client:
        answer = client.get("/diag", follow_redirects=True)
    assert (answer.status_code, answer.url.path) == (200, "/diag/")


@pytest.mark.parametrize("address", ["127.0.0.1", "192.0.2.1"])
def test_a_program_sends_the_token_in_a_header_and_nowhere_else(address):
    with served(address, console_token=TOKEN) as client:
        assert client.get("/runs/r", headers=BEARER).status_code == 200
        for wrong in ("", "Bearer", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", b"Bearer \xff"):
            answer = client.get(f"/api/v1/runs?token={TOKEN}", headers={"Authorization": wrong})
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
            assert "Authorization: Bearer" in answer.json()["message"]
        for forged in (TOKEN, "in", "in.a.b", ""):
            assert client.get("/runs/r", headers={"Cookie": f"mldiag-8765={forged}"}).status_code == 401
        # Its users know it by many names, and a foreign one gets no cookie.
        named = client.get("/runs/r", headers={**BEARER, "Host": "gpu-box:8765"})
        assert named.status_code == (403 if address == "127.0.0.1" else 200)


def test_a_sign_in_ends_after_a_week_and_with_its_token(monkeypatch):
    with served(console_token=TOKEN) as client:
        answer = client.post("/sign-in", data={"token": TOKEN}, headers={"Origin": "https://localhost:8765"})
        assert "; Secure" in answer.headers["set-cookie"]
        cookie = {"Cookie": answer.headers["set-cookie"].partition(";")[0]}
        assert client.get("/runs/r", headers=cookie).status_code == 200
        with served(console_token=f"new-{TOKEN}") as changed:
            assert changed.get("/runs/r", headers=cookie).status_code == 401
        later = TimestampSigner("").get_timestamp() + 7 * 24 * 3600 + 1
        monkeypatch.setattr(TimestampSigner, "get_timestamp", lambda _: later)
        assert client.get("/runs/r", headers=cookie).status_code == 401


def test_the_sign_in_form_leads_only_into_the_console_and_takes_only_its_own_pages():
    with served(console_token=TOKEN) as client:
        for asked in (
            "//other.example",
            "https://other.example/",
            "/\\other.example",
            "a\r\nSet-Cookie: a=b",
        ):
            answer = client.post("/sign-in", data={"token": TOKEN, "asked": asked})
            assert re.fullmatch(r"\./[^/\\\s][^\\\s]*", answer.headers["location"])
        foreign = {"Origin": "https://other.example"}
        assert client.post("/sign-in", data={"token": TOKEN}, headers=foreign).status_code == 403
        assert client.post("/sign-in", content=bytes(3_000_000)).status_code == 413
        assert client.post("/sign-in", content=b"\xff=\xff&" * 50).status_code == 400


def test_behind_a_proxy_only_the_named_are_admins_and_the_token_still_serves_programs():
    settings = {"console_user_header": "X-User", "trusted_proxies": "192.0.2.0/28", "console_admins": "ada"}
    with served("192.0.2.1", "::ffff:192.0.2.9", console_token=TOKEN, **settings) as client:
        statuses = [
            client.get("/runs/r", headers=headers).status_code
            for headers in ({"X-User": "ada"}, BEARER, {"X-User": "ada", "Host": "192.0.2.1:8765"})
        ]
        assert statuses == [200] * 3
        assert client.get("/runs/r", headers={"X-User": "ada", "Host": "other.example"}).status_code == 403

    authenticate = SignIn(load_console_settings({**settings, "console_token": TOKEN})).authenticate

    def principal(name, value):
        scope = {"type": "http", "path": "/", "client": ("192.0.2.9", 1), "headers": [(name, value.encode())]}
        found = asyncio.run(authenticate(Request(scope)))
        return found.name, found.is_admin

    assert [principal(b"x-user", name) for name in ("ada", "bob")] == [("ada", True), ("bob", False)]
    assert principal(b"authorization", f"Bearer {TOKEN}") == (local_user(), True)


def test_host_takes_any_loopback_address_and_names_a_wrong_one():
    with listen("127.0.0.2", 0, load_console_settings()) as listener:
        assert re.fullmatch(r"http://127\.0\.0\.2:\d+", url_of(listener))
    with pytest.raises(SettingError, match="without a port"):
        listen("", 0, load_console_settings())
