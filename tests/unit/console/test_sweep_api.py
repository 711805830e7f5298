import math
import time

import pytest

from mldiag.console.api.sweeps import Sweep
from mldiag.index import sweeps
from tests.support.stored import Member, Writer, console_client, task

TRIALS = [  # lr, optimizer, loss, accuracy, state
    (1e-4, "adam", 0.5, 0.7, "succeeded"),
    ("1e-3", "adam", 0.3, 0.6, "succeeded"),
    (1e-2, "sgd", 0.1, 0.9, "failed"),
    (1e-1, "sgd", math.nan, math.nan, "succeeded"),
]


@pytest.fixture
def ids(user):
    began, ids = time.time() - 100, []
    for index, (rate, optimizer, loss, accuracy, state) in enumerate(TRIALS):
        config = {
            "opt": {"name": optimizer, "lr": rate},
            "depth": index,
            "epochs": 3,
            "out": f"/data/{index}",
        }
        writer = Writer(user.store, task=task("vision", index=index), config=config, started_at=began + index)
        ids.append(writer.record([0], {"loss": [loss], "val_accuracy": [accuracy]}).end(state).run_id)
    Writer(user.store, task=task("vision", "other")).end()
    return ids


def sweep(client, **query):
    return Sweep.model_validate_json(client.get("/api/v1/sweep", params=query).text)


def test_a_sweep_has_an_axis_for_each_chosen_setting_and_the_tables_best_run(ids):
    with console_client() as client:
        groups = client.get("/api/v1/run-groups?by=sweep&best=val_accuracy").json()["groups"]
        found = sweep(client, group=groups[0]["id"])
        assert [(key.name, key.scale) for key in found.keys] == [
            ("opt.lr", "log"),
            ("depth", "linear"),
            ("opt.name", "category"),
        ]
        assert (found.name, found.group) == ("vision.train · nightly", groups[0]["id"])
        assert (found.metric, found.goal) == ("val_accuracy", "max")
        assert found.best == groups[0]["best"]["id"] == ids[0]
        assert [run.value for run in found.runs] == [0.7, 0.6, 0.9, "NaN"]
        assert found.runs[1].title == "train[1] · lr=1e-3, depth=1, opt.name=adam"

        assert sweep(client, run=ids, metric="loss").best == ids[1]
        assert sweep(client, run=ids, metric="loss", goal="max").best == ids[0]
        assert sweep(client, run=ids[2:]).best == ids[2]
        absent = sweep(client, run=ids, metric="absent")
        assert absent.best is None and [run.value for run in absent.runs] == [None] * 4


def test_a_sweep_over_the_limit_says_how_many_runs_it_leaves_out(ids, monkeypatch):
    monkeypatch.setattr(sweeps, "MAX_RUNS", 3)
    with console_client() as client:
        found = sweep(client, run=ids)
    assert (found.total, found.left_out, [run.id for run in found.runs]) == (4, 1, ids[1:])


def test_runs_that_are_deleted_or_not_yours_to_read_are_neither_shown_nor_counted(ids):
    with console_client(Member("ada", edits=["vision"])) as client:
        client.post("/api/v1/run-edits", json={"runs": ids[:1], "deleted": True}).raise_for_status()
        client.patch(f"/api/v1/runs/{ids[1]}", json={"name": "winner"}).raise_for_status()
        found = sweep(client, run=ids)
        assert (found.total, found.runs[0].title) == (3, "winner")
        titles = client.get("/api/v1/run-titles", params={"run": ids}).json()["runs"]
        assert [each["label"] for each in titles] == ["", "lr=0.01, depth=2", "lr=0.1, depth=3"]
    with console_client(Member("bob", reads=["speech"])) as client:
        for query in ({"run": ids}, {"group": found.group}):
            hidden = sweep(client, **query)
            assert (hidden.total, hidden.name, hidden.metrics, hidden.keys) == (0, None, [], [])
        assert client.get("/api/v1/run-titles", params={"run": ids}).json()["runs"] == []


def test_compare_offers_its_baselines_by_their_config(user):
    for run_id, rate in (("a", 0.1), ("b", 0.01), ("c", 1)):
        Writer(user.store, run_id, name="train.py", config={"lr": rate}).end()
    with console_client() as client:
        page = client.get("/runs/c/compare").text
    assert ">lr=0.1 · succeeded<" in page and ">lr=0.01 · succeeded<" in page
