"""What another user of the machine gets from a console, a viewer and the owner's files: nothing."""

import asyncio
import os
import socket
import subprocess
import sys
import types

import psutil
import pytest

from mldiag.console.auth import peers
from mldiag.viewers.detached import find_process
from tests.support.accounts import two_accounts
from tests.support.console import get, start_console_process
from tests.support.instance_records import records
from tests.support.instances import processes_of, viewers_in
from tests.support.processes import answers
from tests.support.user import wait_for

pytestmark = pytest.mark.xdist_group("accounts")

TRAIN = """
import jax
for step in mldiag.steps(range(3)):
    jax.numpy.ones(8).sum().block_until_ready()
    metrics.record("loss", 0.5)
"""
TAGS = "data/plugin/scalars/tags"


@pytest.fixture(scope="module")
def machine():
    """The owner has a run, a console, and both viewers, all with default settings."""
    with two_accounts() as (owner, other):
        flags = ("--run-id", "r", "--name", "private-name", "--profile", "1")
        owner.run(owner.script(TRAIN), *flags)
        url, console = start_console_process(owner)
        direct = owner.json("tensorboard", "start", "r")["url"]
        for path in ("runs/r/profiles", "api/v1/runs"):
            assert get(f"{url}/{path}").status_code == 200  # root has access too
        yield types.SimpleNamespace(owner=owner, other=other, url=url, console=console, direct=direct)


def test_the_default_console_accepts_its_owner_and_no_other_user(machine):
    paths = ["runs/r", "api/v1/runs/r", "api/v1/instances", f"viewers/tensorboard/r/{TAGS}"]
    urls = [f"{machine.url}/{path}" for path in paths]
    for status, text in machine.owner.ask(*urls):
        assert status == 200 and ("private-name" in text or "loss" in text)
    for status, text in machine.other.ask(*urls, f"{machine.url}/runs/r/tensorboard"):
        assert status == 401 and "private-name" not in text and "loss" not in text


def test_through_another_account_the_owner_gives_the_token_from_a_private_file(machine):
    path, url = machine.owner.folder / "xdg/state/mldiag/console/token", f"{machine.url}/runs/r"
    token = path.read_text().strip()
    ((status, page),) = machine.other.ask(url, headers={"Accept": "text/html"})
    assert status == 401 and str(path) in page and token not in page
    for given, status in [(token, 200), (token[:-1], 401), ("", 401)]:
        assert machine.other.ask(url, headers={"Authorization": f"Bearer {given}"})[0][0] == status
    assert token not in machine.console.log.read_text()


def test_the_address_from_the_tensorboard_command_is_the_owners_alone(machine):
    ((status, text),) = machine.owner.ask(machine.direct + TAGS)
    assert status == 200 and "loss" in text
    assert [status for status, _ in machine.other.ask(machine.direct, machine.direct + TAGS)] == [403, 403]


def test_a_viewer_has_one_port_and_it_refuses_other_users(machine):
    viewers = viewers_in(machine.owner.folder)
    assert len(viewers) == 2
    for viewer in viewers:
        opened = answers(lambda each: each.net_connections("all"), [viewer, *viewer.children(True)])
        sockets = [each for of_one in opened.values() for each in of_one]
        (port,) = [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]
        urls = [f"http://127.0.0.1:{port}/{path}" for path in ("", TAGS, "data/plugin/profile/runs")]
        for headers in ({}, {"X-Mldiag-Viewer-Secret": ""}, {"X-Mldiag-Viewer-Secret": "é" * 32}):
            assert [status for status, _ in machine.other.ask(*urls, headers=headers)] == [403] * 3


def test_no_secret_is_on_a_command_line(machine):
    folder, instances = machine.owner.folder, records(machine.owner.folder)
    files = [*folder.glob("xdg/cache/mldiag/viewers/*/viewer/secret"), *folder.glob("xdg/state/*/*/token")]
    secrets = [path.read_text().strip() for path in files] + [each.supervisor.secret for each in instances]
    processes = [
        psutil.Process(machine.console.pid),
        *filter(None, (find_process(i.server) for i in instances)),
    ]
    processes += [process for each in instances for process in processes_of(each)]
    shown = str([(process.cmdline(), process.environ()) for process in processes])
    assert len(secrets) == 5 and not any(secret in shown for secret in secrets)


def test_no_file_of_the_store_the_mirrors_the_index_or_the_state_can_be_read(machine):
    folder = machine.owner.folder / "xdg"
    wait_for(lambda: list(folder.glob("cache/mldiag/index/*.db")))
    own = " ".join(machine.owner.readable_files(folder))
    assert all(part in own for part in ("/store/runs/", "/mirror/", "/index/", "/instances/"))
    assert machine.other.readable_files(folder) == []


CONNECT = """
import socket, sys
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
sys.stdin.read()
"""


@pytest.mark.parametrize("with_sock_diag", [True, False])
@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def test_a_connection_counts_only_while_a_process_of_the_owner_holds_it(
    machine, host, with_sock_diag, monkeypatch
):
    if not with_sock_diag:
        monkeypatch.setattr(peers, "_uid_from_kernel", lambda *_: None)
    elif sys.platform == "linux":
        monkeypatch.setattr(peers.psutil, "pids", list)  # the kernel's answer must do
    monkeypatch.setattr(os, "geteuid", lambda: machine.owner.uid)
    owner, address = peers.OwnerCheck(), host.removeprefix("::ffff:")
    try:
        listener = socket.create_server(
            (address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )
    except OSError:
        pytest.skip("this machine has no IPv6")

    def is_owners(ends):
        scope = {"client": ends[0][:2], "server": ends[1][:2]}
        return asyncio.run(owner.is_owner(scope))

    with listener:
        for account in (machine.owner, machine.other):
            command = [sys.executable, "-S", "-c", CONNECT, host, listener.getsockname()[1]]
            client = account.start(command, stdin=subprocess.PIPE)
            connection, peer = listener.accept()
            with connection:
                ends = (peer, connection.getsockname())
                assert is_owners(ends) == (account is machine.owner)
                client.communicate()
                assert not is_owners(ends)  # Linux reports a closed socket as root's
