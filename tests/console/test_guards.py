"""Who may ask the console, and what it lets through to a viewer."""

import contextlib
import http.client
import socket
from urllib.parse import urlsplit

import psutil
import pytest
from fastapi.testclient import TestClient

from mldiag.console.app import create_app
from mldiag.settings import load_settings
from mldiag.viewers.backend import Backend
from mldiag.viewers.pool import BACKENDS
from tests.support.console import get, start_console_process, viewers_of
from tests.support.user import User

pytestmark = pytest.mark.xdist_group("trained")


@pytest.fixture(scope="module")
def console(trained, tmp_path_factory):
    with User(tmp_path_factory.mktemp("guarded")) as user:
        public = {"MLDIAG_CONSOLE_URL": "https://ml.example/diag"}
        url, process = start_console_process(user, "--store", trained.store, env=public)
        for link in ("tensorboard", "profiles"):
            assert get(f"{url}/runs/jax/{link}").status_code == 200
        process.url = url
        yield process


def status_of(console, target, method="GET", headers=()):
    """Sends the target as it is written, which clients that tidy addresses do not."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(console.url).netloc)) as connection:
        connection.request(method, target, headers=dict(headers))
        return connection.getresponse().status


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
def test_only_the_consoles_own_names_and_pages_are_answered(console, headers, status):
    for target in ("/runs/jax", "/diag/runs/jax", "/viewers/xprof/jax/data/plugin/profile/runs"):
        assert status_of(console, target, headers=headers) == status


def test_the_prefix_without_its_slash_leads_to_the_list(console):
    answer = get(f"{console.url}/diag")
    assert answer.url.path == "/diag/" and 'href="./runs/jax"' in answer.text


@pytest.mark.parametrize("viewer", ["xprof/jax", "tensorboard/jax", "tensorboard/jax/experiment/x"])
def test_xprof_neither_reads_outside_the_run_nor_dials_out(console, trained, viewer):
    base = f"/viewers/{viewer}/data/plugin/profile"
    (session,) = trained.store.glob("runs/jax/tensorboard/*/plugins/profile/steps-20-22")
    sessions = get(f"{console.url}{base}/runs").json()
    assert sorted(name.partition("/")[2] for name in sessions) == ["steps-100-110", "steps-20-22"]
    # Where a viewer might see a second parameter, it is given one value.
    assert get(f"{console.url}{base}/runs?x=1;session_path={session}").json() == sessions

    with socket.create_server(("127.0.0.1", 0)) as trainer:
        dial = f"service_addr=127.0.0.1:{trainer.getsockname()[1]}&duration=1&num_retry=0"
        for target in [
            f"runs?session_path={session}",
            f"runs?session%5Fpath={session}",
            f"runs?session_path={session}&session_path=",
            f"runs?run_path={session.parent}",
            f"capture_profile?{dial}",
            f"capture_profile/?{dial}",
            f"capture%5Fprofile?{dial}",
        ]:
            for method in ("GET", "POST"):
                assert status_of(console, f"{base}/{target}", method) == 403, target
        assert status_of(console, f"{base}/x/../runs") == 404
        status_of(console, f"{base}/capture%255Fprofile?{dial}", "POST")
        trainer.setblocking(False)
        with pytest.raises(BlockingIOError):
            trainer.accept()


def test_the_console_and_its_viewers_use_only_loopback(console):
    served = psutil.Process(console.pid)
    assert len(viewers_of(console.pid)) == 2
    sockets = [
        each for process in (served, *served.children(recursive=True)) for each in process.net_connections()
    ]
    addresses = {address.ip for each in sockets for address in (each.laddr, each.raddr) if address}
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_viewers_own_redirect_stays_behind_the_proxy(console):
    answer = get(f"{console.url}/viewers/tensorboard/jax/graphs")
    assert (answer.status_code, answer.url.path) == (200, "/viewers/tensorboard/jax/")


ECHO = """
import http.server, json, os, sys

class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Set-Cookie", "planted=1")
        self.end_headers()
        self.wfile.write(json.dumps({"headers": str(self.headers), "variables": dict(os.environ)}).encode())

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Echo).serve_forever()
"""


def test_no_cookie_or_credential_reaches_a_viewer_and_no_cookie_comes_back(trained, monkeypatch):
    echo = Backend("echo", "Echo", ("scalars",), lambda _, port: ["-c", ECHO, str(port)])
    monkeypatch.setitem(BACKENDS, "echo", echo)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    headers = {"Cookie": "_token=hunter2", "Authorization": "Bearer hunter2", "Accept": "text/x-seen"}
    with TestClient(create_app(load_settings({"store": trained.store}))) as client:
        for _ in range(2):
            answer = client.get("/viewers/echo/jax/", headers=headers)
            assert "text/x-seen" in answer.json()["headers"]
            assert "hunter2" not in answer.text and "planted" not in answer.text
            assert "set-cookie" not in answer.headers
        assert client.post("/viewers/echo/jax/", content=bytes(2_000_000)).status_code == 413
