import threading

import pytest
import uvicorn

from mldiag.console import server
from mldiag.console.app import create_app
from mldiag.console.auth.peers import OwnerCheck
from mldiag.settings import load_console_settings, load_settings
from tests.support.browser import open_browser, open_page
from tests.support.stored import Member
from tests.support.user import TRAIN, User


@pytest.fixture
def console_url():
    """Serves the test's store on a thread, which is quicker than starting ``mldiag serve``."""
    options = load_console_settings()
    app = server.standalone_app(load_settings(), options, owner=OwnerCheck())
    config = uvicorn.Config(app, log_config=None, ws="none", proxy_headers=False, timeout_graceful_shutdown=2)
    running = uvicorn.Server(config)
    with server.listen("127.0.0.1", 0, options) as listener:
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        url = server.url_of(listener)
        thread.start()
        yield url
        running.should_exit = True
        thread.join()


@pytest.fixture
def viewer(monkeypatch):
    """Makes the console's user one who may only read. Request it before the console."""

    async def admit(_):
        return Member("rita", reads=["vision"])

    monkeypatch.setattr(server, "standalone_app", lambda *given, **_: create_app(*given, admit))


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session, because its event loop would break other tests' ``asyncio.run``."""
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that fails the test if the console's scripts throw, or the proxy refuses a viewer's request."""
    with open_page(browser) as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error.stack))
        refused = []
        page.on(
            "response", lambda got: got.status == 403 and "/viewers/" in got.url and refused.append(got.url)
        )
        yield page
        assert refused == [], "the allowlist lacks a request of the viewer's own page"
        assert [fault for fault in faults if "/static/" in fault] == []  # the viewers' scripts may throw


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A user whose store holds the finished JAX run "jax", with two profiles. Tests only read it."""
    with User(tmp_path_factory.mktemp("trained")) as user:
        # The attempt's id needs escaping, wherever it becomes a folder.
        user.run(
            ["python", TRAIN], "--run-id", "jax", "--attempt", "First one!", "--profile", "20-22, 100-110"
        )
        yield user
