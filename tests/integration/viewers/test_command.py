"""``mldiag tensorboard``, with no console running."""

import os
import pty
from urllib.parse import urlsplit

import pytest

from mldiag.viewers.detached import find_process
from tests.support.console import curve, get
from tests.support.instance_records import records
from tests.support.instances import finished, processes_of, wait_until_gone
from tests.support.stored import console_client, task
from tests.support.user import MLDIAG, strict_json


def test_start_list_change_stop_and_delete(user):
    finished(user.store, "r", name="resnet")
    assert user.json("tensorboard", "list") == []
    started = user.json("tensorboard", "start", "resnet", "--duration", "2h")
    url = started["url"]
    assert (started["state"], started["duration"], urlsplit(url).hostname) == ("running", 7200, "127.0.0.1")
    assert curve(url) == {"a1": {7: 0.5}}
    assert get(f"{url}../../../static/follow-tensorboard.js").status_code == 200
    for path, headers in [
        ("", {"Host": "other.example"}),
        ("data/runs", {"Origin": "https://other.example"}),
        ("data/plugin/profile/capture_profile", {}),
        (f"data/plugin/profile/runs?run_path={user.folder}", {}),
    ]:
        assert get(url + path, headers=headers).status_code == 403, path

    root = url.partition("/viewers/")[0]
    assert get(root).url == url
    for path in ("runs/r", "api/v1/runs", "viewers/xprof/r/"):  # it serves nothing else of the console
        assert get(f"{root}/{path}").status_code == 404, path

    # A later start, with other settings, adds an attempt from a second store.
    elsewhere = user.folder / "elsewhere"
    finished(elsewhere, "r", name="resnet", attempt="a0", started_at=1, home=user.store)
    user.env["MLDIAG_ALLOWED_STORES"] = str(elsewhere)
    again = user.json("tensorboard", "start", "latest", "--duration", "1h")
    assert again["url"] == url and again["duration"] > 3600  # an hour from now
    assert set(curve(url)) == {"a0", "a1"}
    with console_client(allowed_stores=[elsewhere]) as client:
        assert client.post("/api/v1/instances", json={"runs": ["r"]}).json()["id"] == started["id"]
    assert user.json("tensorboard", "set-duration", started["id"][:4], "3h")["duration"] == 3 * 3600
    row = user.mldiag("tensorboard", "list").stdout.splitlines()[1]
    assert all(part in row for part in (started["id"], "running", f"{user.store}/runs/r/tensorboard", url))

    (instance,) = records(user.folder)
    running = [*processes_of(instance), find_process(instance.server)]
    assert user.json("tensorboard", "stop", started["id"])["state"] == "stopped"
    wait_until_gone(running)
    (listed,) = user.json("tensorboard", "list", env={"MLDIAG_CONSOLE_URL": "https://ml.example"})
    assert (listed["state"], listed["url"]) == ("stopped", "https://ml.example/runs/r/tensorboard")
    assert user.json("tensorboard", "delete", started["id"])["state"] == "deleted"
    assert records(user.folder) == []


def test_at_the_limit_it_offers_which_to_delete_and_goes_on(user):
    runs = [finished(user.store, task=task("vision", name)).run_id for name in ("prepare", "train")]
    user.env["MLDIAG_VIEWERS_PER_USER"] = "1"
    chosen = user.json("tensorboard", "start", *runs)
    assert (chosen["shows"], len(curve(chosen["url"]))) == ("runs", 2)

    whole = ("tensorboard", "start", runs[1], "--pipeline-run")
    full = user.mldiag(*whole, "--json", check=False)
    assert (full.returncode, full.stdout) == (1, "")
    assert "the limit is 1" in full.stderr and f"--replace {chosen['id']}" in full.stderr
    pipeline = user.json(*whole, "--replace", chosen["id"])
    assert (pipeline["shows"], len(curve(pipeline["url"]))) == ("pipeline_run", 2)

    keyboard, terminal = pty.openpty()
    asking = user.start([MLDIAG, "tensorboard", "start", runs[0], "--json"], stdin=terminal, stderr=terminal)
    os.write(keyboard, b"\n")
    last = strict_json(asking.communicate(timeout=120)[0])
    assert f"Delete which? [{pipeline['id']}]".encode() in os.read(keyboard, 10_000)
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert [each.id for each in records(user.folder)] == [last["id"]]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (("start", "missing"), 1, "has no run 'missing'"),
        (("start", "r", "--duration", "soon"), 2, "such as 10, 10s or 2min"),
        (("start", "r", "--duration", "8d"), 2, "between 1s and 168h"),
        (("start", "r", "--pipeline-run"), 2, "is no task of a pipeline"),
        (("stop", "none"), 1, "There is no instance 'none'"),
    ],
)
def test_wrong_input_is_explained_and_starts_nothing(user, arguments, code, message):
    finished(user.store, "r")
    ended = user.mldiag("tensorboard", *arguments, check=False)
    assert ended.returncode == code and message in ended.stderr
    assert records(user.folder) == []
