"""What the console lets through to a viewer, and back."""

import contextlib
import dataclasses
import http.client
import socket
from urllib.parse import urlsplit

import psutil
import pytest

from mldiag.viewers import xprof
from mldiag.viewers.supervisor_calls import SupervisorGone, call
from tests.support.console import get, start_console_process
from tests.support.instance_records import end_instances, records
from tests.support.instances import processes_of, viewers_in
from tests.support.processes import answers
from tests.support.stored import console_client
from tests.support.user import User, wait_for

pytestmark = pytest.mark.xdist_group("trained")


@pytest.fixture(scope="module")
def console(trained, tmp_path_factory):
    with User(tmp_path_factory.mktemp("proxy")) as user:
        # One of each kind fits: profiles take no room from TensorBoards.
        url, process = start_console_process(
            user, "--store", trained.store, env={"MLDIAG_VIEWERS_PER_USER": "1"}
        )
        process.url, process.folder = url, user.folder
        try:
            for link in ("tensorboard", "profiles"):
                assert get(f"{url}/runs/jax/{link}").status_code == 200
            yield process
        finally:
            end_instances(user.folder)


def status_of(console, target, method="GET"):
    """Sends the target as it is written, which clients that tidy addresses do not."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(console.url).netloc)) as connection:
        connection.request(method, target)
        return connection.getresponse().status


@pytest.mark.parametrize("viewer", ["xprof", "tensorboard"])
def test_xprof_neither_reads_outside_the_run_nor_dials_out(console, trained, viewer):
    base = f"/viewers/{viewer}/jax/data/plugin/profile"
    (session,) = trained.store.glob("runs/jax/tensorboard/*/plugins/profile/steps-20-22")
    sessions = wait_for(lambda: len(found := get(f"{console.url}{base}/runs").json()) == 2 and found)
    assert sorted(name.partition("/")[2] for name in sessions) == ["steps-100-110", "steps-20-22"]
    # Where a viewer might see a second parameter, it is given none.
    assert get(f"{console.url}{base}/runs?x=1;session_path={session}").json() == sessions

    with socket.create_server(("127.0.0.1", 0)) as trainer:
        dial = f"service_addr=127.0.0.1:{trainer.getsockname()[1]}&duration=1&num_retry=0"
        for target in [
            f"runs?session_path={session}",
            f"runs?session%5Fpath={session}",
            f"runs?session_path={session}&session_path=",
            f"runs?run_path={session.parent}",
            f"generate_cache?session_path={session}",
            f"hosts?run={session}",
            "hosts?run=../other",
            "hosts?run=a/%2E%2E/%2E%2E/other",
            f"hosts?run=file://{session}",
            f"data?run={sessions[0]}&tag=trace_viewer@&host=../other",
            f"data?run={sessions[0]}&tag=graph_viewer&module_name={session}/other",
            f"capture_profile?{dial}",
            f"capture_profile/?{dial}",
            f"capture%5Fprofile?{dial}",
            f"capture%255Fprofile?{dial}",
        ]:
            for method in ("GET", "POST"):
                assert status_of(console, f"{base}/{target}", method) == 403, target
        assert status_of(console, f"{base}/x/../runs") == 404
        trainer.setblocking(False)
        with pytest.raises(BlockingIOError):
            trainer.accept()


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "tensorboard/jax/experiment/x/data/plugin/profile/runs"),
        ("GET", "tensorboard/jax/data/plugin/projector/runs"),
        ("GET", "tensorboard/jax/data/plugin/debugger-v2/runs"),
        ("GET", "tensorboard/jax/data/plugin_entry.html?name=projector"),
        ("GET", "tensorboard/jax/data//runs"),
        ("POST", "tensorboard/jax/data/runs"),
        ("GET", "xprof/jax/runs"),
    ],
)
def test_what_is_not_listed_is_refused(console, method, path):
    assert status_of(console, f"/viewers/{path}", method) == 403


def test_the_console_and_its_instances_use_only_loopback(console):
    assert len(viewers_in(console.folder)) == 2
    processes = [each for instance in records(console.folder) for each in processes_of(instance)]
    opened = answers(psutil.Process.net_connections, [psutil.Process(console.pid), *processes])
    sockets = [each for of_one in opened.values() for each in of_one]
    addresses = {address.ip for each in sockets for address in (each.laddr, each.raddr) if address}
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_supervisor_answers_nobody_who_cannot_read_its_record(console):
    supervisor = records(console.folder)[0].supervisor
    for secret, answered in [("0" * len(supervisor.secret), False), (supervisor.secret, True)]:
        try:
            assert call(dataclasses.replace(supervisor, secret=secret), "use", 60, reload=False) and answered
        except SupervisorGone:
            assert not answered


def test_a_viewers_own_redirect_stays_behind_the_proxy(console):
    answer = get(f"{console.url}/viewers/tensorboard/jax/graphs")
    assert (answer.status_code, answer.url.path) == (200, "/viewers/tensorboard/jax/")


ECHO = """
import http.server, json, os, sys

class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Set-Cookie", "planted=1")
        self.send_header("Authorization", "planted")
        self.end_headers()
        seen = {"path": self.path, "headers": str(self.headers), "variables": dict(os.environ)}
        self.wfile.write(json.dumps(seen).encode())

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Echo).serve_forever()
"""


def test_no_cookie_or_credential_reaches_a_viewer_and_none_comes_back(trained, user, monkeypatch):
    echo = dataclasses.replace(xprof.XPROF, arguments=lambda _, port: ["-c", ECHO, str(port)])
    monkeypatch.setattr(xprof, "XPROF", echo)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    headers = {"Cookie": "_token=hunter2", "Authorization": "Bearer hunter2", "Accept": "text/x-seen"}
    with console_client(store=trained.store, index_url=f"sqlite:///{user.folder}/hunter2") as client:
        client.get("/runs/jax/profiles")
        for _ in range(2):
            answer = client.get(
                "/viewers/xprof/jax/data/plugin/profile/hosts?run=a&x=hunter2", headers=headers
            )
            assert answer.json()["path"] == "/data/plugin/profile/hosts?run=a"
            assert "text/x-seen" in answer.json()["headers"]
            assert "hunter2" not in answer.text and "planted" not in answer.text + str(answer.headers.raw)
        upload = client.post(
            "/viewers/tensorboard/jax/data/plugin/timeseries/timeSeries", content=bytes(2_000_000)
        )
        assert upload.status_code == 413
    assert "hunter2" not in str(processes_of(*records(user.folder))[0].cmdline())
    assert b"hunter2" not in user.stored_bytes(user.folder / "xdg")
