"""Who may ask a console that is served alone."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import Request
from fastapi.testclient import TestClient
from itsdangerous import TimestampSigner

from mldiag import SettingError
from mldiag.console.auth.sign_in import SignIn
from mldiag.console.server import standalone_app, listen, url_of
from mldiag.settings import load_console_settings, load_settings, local_user
from tests.support.browser import open_page
from tests.support.console import reverse_proxy, start_console_process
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


def test_the_prefix_without_its_slash_leads_to_the_list():
    with served(console_url="https://ml.example/diag") as client:
        answer = client.get("/diag", follow_redirects=True)
    assert (answer.status_code, answer.url.path) == (200, "/diag/")


def test_beyond_loopback_it_does_not_start_without_a_login(user):
    # No machine has this address, so not even a fault here could open a port to others.
    ended = user.mldiag("serve", "--host", "192.0.2.1", "--port", 0, check=False)
    assert ended.returncode == 2
    assert "MLDIAG_CONSOLE_TOKEN" in ended.stderr and "MLDIAG_CONSOLE_USER_HEADER" in ended.stderr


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


def test_a_browser_signs_in_once_and_returns_to_the_address_that_it_asked_for(user):
    url, process = start_console_process(user, env={"MLDIAG_CONSOLE_TOKEN": TOKEN})
    with reverse_proxy(int(url.rpartition(":")[2]), "/diag", strip=True) as public, open_page() as page:
        addresses, asked = [], f"{public}/runs/r?attempt=a1&x=%26+%C3%A9#config"
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(asked)
        for given in ("a guess", TOKEN):
            page.get_by_label("Token").fill(given)
            page.keyboard.press("Enter")
            if given != TOKEN:
                assert "not the token" in page.get_by_role("alert").inner_text()
                page.screenshot(path=user.folder / "sign-in.png")
        page.get_by_role("heading", name="resnet").wait_for()
        assert page.url == asked
        (cookie,) = page.context.cookies()
        assert (cookie["path"], cookie["httpOnly"], cookie["sameSite"]) == ("/diag", True, "Lax")
    assert TOKEN not in " ".join([*addresses, cookie["value"], process.log.read_text()])


def test_a_user_header_is_believed_only_from_a_trusted_proxy(user):
    variables = {"MLDIAG_CONSOLE_USER_HEADER": "X-User", "MLDIAG_TRUSTED_PROXIES": "127.0.0.1"}
    url, _ = start_console_process(user, env=variables)

    def ask(peer, *headers):
        with httpx.Client(transport=httpx.HTTPTransport(local_address=peer), timeout=60) as client:
            return client.get(f"{url}/runs/r", headers=list(headers))

    named = ask("127.0.0.1", (b"X-User", "zoë <b>".encode()))
    assert named.status_code == 200 and "zoë &lt;b&gt;" in named.text
    for headers in ([], [("X-User", "")], [("X-User", "admin"), ("X-User", "zoe")]):
        answer = ask("127.0.0.1", *headers)
        assert answer.status_code == 401 and "one X-User header" in answer.text
    other = ask("127.0.0.2", ("X-User", "zoe"), ("X-Forwarded-For", "127.0.0.1"))
    assert other.status_code == 401 and "127.0.0.2, which is not in trusted_proxies" in other.text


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
        with ThreadPoolExecutor(1) as apart:  # a browser's event loop may be running in this thread
            found = apart.submit(asyncio.run, authenticate(Request(scope))).result()
        return found.name, found.is_admin

    assert [principal(b"x-user", name) for name in ("ada", "bob")] == [("ada", True), ("bob", False)]
    assert principal(b"authorization", f"Bearer {TOKEN}") == (local_user(), True)


def test_host_takes_any_loopback_address_and_names_a_wrong_one():
    with listen("127.0.0.2", 0, load_console_settings()) as listener:
        assert re.fullmatch(r"http://127\.0\.0\.2:\d+", url_of(listener))
    with pytest.raises(SettingError, match="without a port"):
        listen("", 0, load_console_settings())
