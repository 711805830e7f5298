"""What the index learns from the store, when, and at what cost."""

import json
import shutil
import sqlite3
import sys
import threading
import time

import pytest

from mldiag.index import runs_of_pipeline_run, schema
from mldiag.index.lease import Lease
from mldiag.index.run_index import RunIndex
from mldiag.model.errors import StoreError
from mldiag.settings import ConsoleSettings, load_console_settings, load_settings
from tests.support.console import Bucket
from tests.support.listing import listed, states
from tests.support.stored import Writer, console_client, task
from tests.support.user import wait_for

HOUR, DAY = 3600, 86400


def index_file(user):
    (path,) = user.folder.glob("xdg/cache/mldiag/index/*.db")
    return path


def test_a_run_is_followed_from_its_start_through_a_retry(user, clock):
    with console_client() as client:
        assert states(client) == {}
        first = Writer(user.store, "r", config={"lr": 1}).record([5], {"loss": [2], "early": [1]})
        assert states(client) == {"r": "running"}
        first.end("failed", 3)
        clock.advance(2)
        assert [run["failure"] for run in listed(client)["runs"]] == ["exit code 3"]
        Writer(user.store, "r", attempt="a2", config={"lr": 2}).record([9], {"loss": [1]}).end(after=7)
        (run,) = listed(client)["runs"]
        assert client.get("/api/v1/run-fields").json()["metrics"] == {"early": 1, "loss": 1}
        assert listed(client, where="config.lr=1")["total"] == 0
    assert (run["state"], run["failure"], run["attempt_count"], run["step"]) == ("succeeded", None, 2, 9)
    assert (run["last_metrics"], run["config"], run["duration"]) == ({"early": 1, "loss": 1}, {"lr": 2}, 7)
    assert run["started_at"] == first.status.started_at < run["last_started_at"]


def test_a_finished_run_is_read_once_and_a_bucket_is_asked_seldom(user, clock):
    for number in range(30):
        Writer(user.store, f"old-{number}", started_at=time.time() - (3 + number) * DAY).end()
    Writer(user.store, "live")
    for pointer in user.store.glob("pointers/*/*/*"):
        pointer.write_text(pointer.read_text().replace(str(user.store), f"bucket://{user.store}"))
    bucket = Bucket(user.store)
    with console_client(store=bucket.uri) as client:
        assert listed(client)["total"] == 31
        assert len(bucket.read(".json")) == len(set(bucket.read(".json"))) == 3 * 31
        bucket.requests.clear()
        for _ in range(5):
            client.get("/api/v1/runs")
        assert bucket.requests == []
        clock.advance(11)
        listed(client)
        polled = [path for _, path in bucket.requests]
        assert len(polled) <= 7 and all("live" in path or path.startswith("pointers/") for path in polled)
    for seconds in (700, 2 * DAY):  # an audit, and a long absence, each in a new console
        clock.advance(seconds)
        with console_client(store=bucket.uri) as client:
            assert listed(client)["total"] == 31
    assert ("ls", "runs") in bucket.requests
    assert not [path for _, path in bucket.requests if "old-" in path]


@pytest.mark.parametrize("retry", [False, True])
def test_a_pointer_may_come_before_its_status(user, clock, retry):
    if retry:
        Writer(user.store, "r", started_at=time.time() - 5).end("failed", 1)
    early = Writer(user.store, "r", attempt="a2")
    (user.store / f"runs/r/status/{early.status.writer}.json").unlink()
    with console_client() as client:
        assert states(client) == ({"r": "failed"} if retry else {})
        early.end()
        clock.advance(2)
        assert states(client) == {"r": "succeeded"}


def test_a_silent_run_turns_lost_and_may_come_back(user, clock):
    writer = Writer(user.store, "r", stale_after=30)
    with console_client() as client:
        assert states(client) == {"r": "running"}
        clock.advance(31)
        assert [(r["state"], r["failure"]) for r in listed(client)["runs"]] == [
            ("lost", "its heartbeat stopped")
        ]
        clock.advance(10)
        writer.status.heartbeat_at = time.time()
        writer.save()
        assert states(client) == {"r": "running"}


def test_a_retry_that_is_synced_days_later_is_seen_at_the_next_poll(user, clock):
    Writer(user.store, "r", started_at=time.time() - 20 * DAY).end("failed", 1)
    aside = user.store.rename(user.folder / "aside")
    user.store.write_text("the store is down")
    user.run(["true"], "--run-id", "r")
    user.store.unlink()
    aside.rename(user.store)
    clock.advance(10 * DAY)
    with console_client() as client:
        assert states(client) == {"r": "failed"}
        later = "import time; now = time.time; time.time = lambda: now() + 10 * 86400\n"
        user.call([sys.executable, "-c", later + "from mldiag.cli import main; main()", "sync"])
        assert states(client) == {"r": "succeeded"}


def test_wrong_clocks_and_changes_by_hand_are_found_by_the_audit(user, clock):
    for name in ("deleted", "behind", "ahead"):
        Writer(user.store, name, started_at=time.time() - 30 * DAY).end("failed", 1)
    Writer(user.folder / "theirs", "copied").end()
    with console_client() as client:
        assert listed(client)["states"] == {"failed": 3}
        Writer(user.store, "slightly", started_at=time.time() - 900).end()
        assert "slightly" in states(client)
        Writer(user.store, "behind", attempt="a2", started_at=time.time() - 9 * DAY).end()
        Writer(user.store, "ahead", attempt="a2", started_at=time.time() + 9 * HOUR).end()
        shutil.move(user.store / "runs/deleted", user.folder / "bin")
        shutil.copytree(user.folder / "theirs/runs/copied", user.store / "runs/copied")
        shutil.copytree(user.folder / "theirs/runs/copied", user.store / "runs/renamed")
        clock.advance(HOUR)
        assert states(client) == dict.fromkeys(["ahead", "copied", "slightly", "behind"], "succeeded")
        assert listed(client)["states"] == {"succeeded": 4}
        assert (
            "runs/renamed is left out. Its run belongs in runs/copied"
            in listed(client)["index"]["problems"][0]
        )
        shutil.move(user.folder / "bin", user.store / "runs/deleted")
        clock.advance(HOUR)
        assert states(client)["deleted"] == "failed"


def test_runs_in_allowed_stores_are_listed_with_their_attempts_merged(user, clock):
    allowed, other = user.folder / "allowed", user.folder / "other"
    Writer(user.store, "moved", started_at=time.time() - 9).end("failed", 1)
    Writer(allowed / "team", "moved", home=user.store, attempt="a2").end()
    Writer(allowed, "away", home=user.store).end()
    Writer(other, "refused", home=user.store).end()
    with console_client(allowed_stores=str(allowed)) as client:
        found = listed(client)
        assert {r["id"]: (r["state"], r["attempt_count"]) for r in found["runs"]} == {
            "away": ("succeeded", 1),
            "moved": ("succeeded", 2),
        }
        assert found["index"]["problems"] == [
            f"Run refused is stored in {other}. An administrator can add that to allowed_stores."
        ]
        shutil.rmtree(allowed / "runs/away")
        clock.advance(HOUR)
        assert states(client) == {"moved": "succeeded"}
    with console_client() as client:  # it must not see what the other console was allowed to
        assert states(client) == {"moved": "failed"}


def test_damaged_runs_are_named_and_hide_no_others(user, clock):
    nonsense = {"name": 5, "step": "x", "started_at": "NaN", "outcome": {"state": "odd"}, "ranks": None}
    writers = {name: Writer(user.store, name).end() for name in ["older", "torn", *nonsense, "newer"]}
    next(user.store.glob("runs/torn/status/*")).write_text("{")
    next(user.store.glob(f"pointers/*/*/{writers['older'].status.writer}.json")).write_text("[]")
    for key, value in nonsense.items():
        path = next(user.store.glob(f"runs/{key}/status/*"))
        path.write_text(json.dumps({**json.loads(path.read_text()), key: value}))
    with console_client() as client:
        found = listed(client)
        assert [run["id"] for run in found["runs"]] == ["newer", "older"]
        for name in ["torn", *nonsense]:
            assert [p for p in found["index"]["problems"] if f"runs/{name}" in p and "It is damaged" in p]
        writers["torn"].save()
        clock.advance(2)
        assert "torn" in states(client) and listed(client)["index"]["problem_count"] == len(nonsense)


def test_an_unreadable_store_is_reported_and_what_was_known_stays(user, clock):
    user.store.write_text("a file, not a folder")
    with console_client() as client:
        answer = client.get("/api/v1/runs")
        assert answer.status_code == 502 and f"Cannot list the store {user.store}" in answer.json()["message"]
        with pytest.raises(StoreError, match="Cannot list the store"):
            runs_of_pipeline_run(load_settings(), load_console_settings(), task("p"))
        user.store.unlink()
        Writer(user.store, "r")
        assert states(client) == {"r": "running"}
        aside = user.store.rename(user.folder / "aside")
        user.store.write_text("down again")
        clock.advance(120)
        found = listed(client)
        assert found["total"] == 1 and "Cannot list the store" in found["index"]["error"]
        assert found["index"]["age"] >= 120
        user.store.unlink()
        aside.rename(user.store)
        clock.advance(2)
        assert (listed(client)["index"]["error"], listed(client)["index"]["problems"]) == (None, [])


def alter(path, statement):
    with sqlite3.connect(path) as connection:
        (prefix,) = connection.execute("SELECT name FROM sqlite_master WHERE name LIKE '%state'").fetchone()
        connection.execute(statement.format(prefix.removesuffix("_state")))
    connection.close()


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "folder deleted": lambda path: shutil.rmtree(path.parent.parent),
    "overwritten": lambda path: path.write_bytes(b"not a database" * 1000),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:20_000]),
    "table dropped": lambda path: alter(path, "DROP TABLE {}_shown"),
    "other columns": lambda path: alter(path, "ALTER TABLE {}_runs RENAME COLUMN start TO began"),
    "state emptied": lambda path: alter(path, "DELETE FROM {}_state"),
}


def test_it_rebuilds_itself_under_a_running_console(user, clock, monkeypatch):
    Writer(user.store, "r", started_at=time.time() - 9 * DAY).end()
    with console_client() as client:
        assert states(client) == {"r": "succeeded"}
        for name, damage in DAMAGE.items():
            damage(index_file(user))
            assert states(client) == {"r": "succeeded"}, name
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    with console_client() as client:
        assert states(client) == {"r": "succeeded"}


def test_a_first_build_shows_the_newest_first_and_survives_a_deletion(user):
    for age in range(120):
        Writer(user.store, f"run-{age}", started_at=time.time() - age * 600).end()
    bucket, go_on = Bucket(user.store), threading.Event()
    bucket.before_request = lambda path: "runs/run-110/" in path and go_on.wait()
    try:
        with console_client(store=bucket.uri) as client:
            early = wait_for(lambda: (found := client.get("/api/v1/runs").json())["total"] and found)
            assert [run["id"] for run in early["runs"][:30]] == [f"run-{age}" for age in range(30)]
            assert early["total"] < 120 and early["index"]["progress"] == pytest.approx(early["total"] / 120)
            index_file(user).unlink()
            go_on.set()
            wait_for(lambda: listed(client)["total"] == 120)
    finally:
        go_on.set()


def test_a_killed_builder_holds_the_others_up_only_for_its_lease(user, clock):
    Writer(user.store, "r").end()
    killed = Lease(RunIndex(load_settings(), ConsoleSettings()).database)
    killed.release = lambda: None
    with killed.taken() as taken:
        assert taken
    with console_client() as client:
        found = client.get("/api/v1/runs").json()
        assert (found["total"], found["index"]["progress"]) == (0, 0)
        clock.advance(13)
        assert states(client) == {"r": "succeeded"}


def test_processes_share_one_index_and_find_a_pipeline_runs_runs(user, clock):
    writers = [Writer(user.store, task=task("p", index=index)).end() for index in range(80)]
    Writer(user.store, task=task("p", pipeline_run="other"))
    Writer(user.store, task=task("q"))
    script = (
        "from mldiag.index import runs_of_pipeline_run as find; from mldiag.settings import *\n"
        "from mldiag.model.identity import Task\n"
        "task = Task('airflow', 'default', 'p', 'nightly', 'never ran')\n"
        "print(*find(load_settings(), load_console_settings(), task))"
    )
    for process in [user.start([sys.executable, "-c", script], stdout=-1) for _ in range(3)]:
        assert process.communicate()[0].split() == [writer.run_id for writer in writers]
    with console_client() as client:
        assert listed(client)["states"] == {"succeeded": 80, "running": 2}
    assert index_file(user).exists()


def test_index_url_may_name_a_database_that_holds_other_things(user, clock):
    path = user.folder / "shared.db"
    with sqlite3.connect(path) as connection:
        connection.execute("CREATE TABLE runs AS SELECT 'theirs'")
    for name in ("one", "two"):
        Writer(user.folder / name, name).end()
        with console_client(store=user.folder / name, index_url=f"sqlite:///{path}") as client:
            assert states(client) == {name: "succeeded"}
    assert connection.execute("SELECT * FROM runs").fetchall() == [("theirs",)]
    connection.close()
    path.write_text("someone's notes " * 100)
    with console_client(index_url=f"sqlite:///{path}") as client:
        assert "file is not a database. Check index_url" in client.get("/api/v1/runs").json()["message"]
    assert path.read_text().startswith("someone's notes")


@pytest.mark.parametrize(
    "url",
    ["nodriver://me:hunter2@127.0.0.1/db", "nodriver://me:x@hunter2@127.0.0.1/db", "me:hunter2", "sqlite://"],
)
def test_a_wrong_index_url_is_explained_without_its_password(url):
    with console_client(index_url=url) as client:
        for answer in (client.get("/"), client.get("/api/v1/runs")):
            assert answer.status_code == 502 and "The run index cannot be used" in answer.text
            assert "hunter2" not in answer.text
