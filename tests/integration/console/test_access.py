"""Access to a real ``mldiag serve`` process, over real sockets."""

import httpx
import pytest

from tests.support.browser import open_page
from tests.support.console import reverse_proxy, start_console_process
from tests.support.stored import Writer

TOKEN = "a-token-for-these-tests"


@pytest.fixture(autouse=True)
def run(user):
    Writer(user.store, "r", name="resnet").end()


def test_beyond_loopback_it_does_not_start_without_a_login(user):
    # No machine has this address, so not even a fault here could open a port to others.
    ended = user.mldiag("serve", "--host", "192.0.2.1", "--port", 0, check=False)
    assert ended.returncode == 2
    assert "MLDIAG_CONSOLE_TOKEN" in ended.stderr and "MLDIAG_CONSOLE_USER_HEADER" in ended.stderr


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


def test_a_user_header_is_trusted_only_from_a_trusted_proxy(user):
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
