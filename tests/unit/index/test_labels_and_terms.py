"""Labels, searches for config, tags, marks and deleted runs, in the lists of the API."""

import math
import time

import pytest

from mldiag.console.api.search import index_of
from mldiag.index import labelling, updating
from mldiag.index.lease import Lease
from mldiag.model.captures import Capture
from mldiag.model.findings import KINDS
from mldiag.store.catalog import open_store
from mldiag.store.editing import RunEditor
from mldiag.store.formats.records import Event, encode
from mldiag.store.formats.trace_summaries import SUMMARY, trace_files
from tests.support.chrome_traces import LOADER, annotation, loop, span, torch_summary
from tests.support.listing import ids, listed
from tests.support.stored import Member, Writer, console_client, task


def write_runs(store, configs, **fields):
    """Writes ended runs of ``train.py`` by id, from the oldest to the newest."""
    for place, (run, config) in enumerate(configs.items()):
        start = time.time() - 1000 + place
        Writer(store, run, name="train.py", config=config, started_at=start, **fields).end()


def labels(client, **query):
    return {run["id"]: run["label"] for run in listed(client, **query)["runs"]}


def change(client, *runs, **changes):
    assert client.post("/api/v1/run-edits", json={"runs": runs, **changes}).json()["refused"] == []


def test_a_label_does_not_repeat_the_name_of_a_hydra_job(user):
    for run, rate in (("a", 0.1), ("b", 0.01)):
        config = {"sweep": "s", "optimizer": {"lr": rate}}
        Writer(user.store, run, name=f"optimizer.lr={rate},seed=1", config=config).end()
    Writer(user.store, "c", name="lr=1", config={"sweep": "s", "optimizer": {"lr": 10}}).end()
    with console_client() as client:
        assert labels(client) == {"a": "", "b": "", "c": "lr=10"}


def test_a_runs_own_page_has_its_label_from_the_table(user):
    write_runs(user.store, {"a": {"lr": 0.1}, "b": {"lr": 0.01}})
    with console_client() as client:
        listed(client)
        assert "<title>lr=0.01 · train.py · succeeded" in client.get("/runs/b/logs").text
        client.patch("/api/v1/runs/b", json={"name": "best"})
        assert "<title>best · succeeded" in client.get("/runs/b/logs").text


def test_a_label_is_the_same_under_any_filter_and_follows_the_peers(user):
    write_runs(user.store, {"a": {"lr": 0.1, "depth": 4}, "b": {"lr": 0.01, "depth": 4}})
    for index in range(2):
        for night, seed in (("mon", 1), ("tue", 2)):
            config = {"fold": index, "seed": seed}
            Writer(user.store, f"{night}{index}", task=task("p", "cv", night, index), config=config).end()
    with console_client() as client:
        whole = labels(client)
        assert whole == {"a": "lr=0.1", "b": "lr=0.01"} | {
            f"{night}{index}": f"fold={index}" for night in ("mon", "tue") for index in range(2)
        }
        assert labels(client, search="lr=0.1") == labels(client, offset=5) == {"a": "lr=0.1"}
        assert [listed(client, **q)["varying_config"] for q in ({}, {"search": "tue"})] == [[], ["fold"]]
        group = listed(client, search="tue")["runs"][0]["sweep_group"]
        assert ids(client, group=group) == ["tue1", "tue0"]

        write_runs(user.store, {"c": {"lr": 0.1, "depth": 8}})
        assert labels(client, search="lr=0.01") == {"b": "lr=0.01, depth=4"}
        client.patch("/api/v1/runs/b", json={"name": "slow"})
        change(client, "c", deleted=True)
        assert labels(client, search="lr>0") == {"a": "lr=0.1", "b": ""}
        assert labels(client, deleted=1) == {"c": "lr=0.1, depth=8"}


def test_a_run_that_is_older_than_its_peers_has_a_label_too(user, monkeypatch):
    monkeypatch.setattr(labelling, "MOST_OF_A_NAME", 2)
    rates = [(1, 4), (2, 8), (3, 8), (4, 8)]
    write_runs(user.store, {f"r{lr}": {"lr": lr, "depth": depth, "same": 0} for lr, depth in rates})
    with console_client() as client:
        assert labels(client) == {"r1": "lr=1, depth=4", "r2": "lr=2", "r3": "lr=3", "r4": "lr=4"}


def test_labels_and_rights_are_each_users_own(user):
    for pipeline, lr in (("open", 1), ("secret", 2)):
        Writer(user.store, pipeline, task=task(pipeline), config={"sweep": "s", "lr": lr}).end()
    member = Member("ann", edits=["open", "secret"])
    with console_client(member) as client:
        assert labels(client) == {"open": "lr=1", "secret": "lr=2"}
        member._edits.remove(task("secret").of_pipeline)  # the same list, which is now cached
        rights = {run["id"]: run["may_edit"] for run in listed(client)["runs"]}
        assert rights == {"open": True, "secret": False}
        member._reads = frozenset(member._edits)
        assert labels(client) == {"open": ""}


def test_a_search_finds_config_metrics_tags_notes_and_new_names(user):
    rows = {
        "A": ({"optimizer": {"lr": 0.01}, "model": "ResNet", "amp": True}, {"loss": [0.4], "lr": [0]}),
        "B": ({"lr": "1e-3", "model": "resnet wide", "v": "1.10"}, {"loss": [0.9], "val/loss": [0.1]}),
        "C": ({"model": "vit", "v": 1.1, "init": None}, {"loss": [math.nan], "lr": [1e-4], "val/f1": [0.7]}),
    }
    for place, (run, (config, metrics)) in enumerate(rows.items()):
        Writer(user.store, run, config=config, started_at=1e9 - place).record([place], metrics).end()
    searches = {
        "lr=0.01": "A",
        "lr=1e-2": "A",
        "LR = 0.001": "B",
        "optimizer.lr=0.01": "A",
        "r=0.01": "",
        "lr>0.001": "A",
        "lr<0.001": "C",
        "metric.lr<0.001": "AC",
        "config.lr>0": "AB",
        "loss<0.5": "A",
        "loss=nan": "C",
        "f1>=0.7": "C",
        "model=resnet": "A",
        "model!=resnet": "BC",
        "model~resnet": "AB",
        'model="resnet wide"': "B",
        "amp=True": "A",
        "init=None": "C",
        "v=1.10": "B",
        "v=1.1": "C",
        "step>=1": "BC",
        "resnet": "AB",
        "resnet lr<0.01": "B",
        "lr=0.01, model=ResNet": "A",
        "v= wide": "B",
        "lr>1e-": "",
        "%=1": "",
        "keeper": "BC",
        "tag=keeper": "BC",
        "model=final": "C",
        "unstable shape!=3": "A",
        "champion": "A",
    }
    with console_client() as client:
        client.patch("/api/v1/runs/A", json={"name": "Champion", "note": "x" * 600 + " Unstable: shape!=3"})
        change(client, "B", "C", add_tags=["keeper"])
        change(client, "C", add_tags=["model=final"])
        assert {text: "".join(ids(client, search=text)) for text in searches} == searches
        assert (ids(client, tag="keeper"), ids(client, tag=["keeper", "model=final"])) == (["B", "C"], ["C"])
        assert client.get("/api/v1/run-fields").json()["tags"] == {"keeper": 2, "model=final": 1}
        change(client, "B", remove_tags=["keeper"])
        assert ids(client, tag="keeper") == ids(client, search="keeper") == ["C"]


@pytest.mark.parametrize("visitor", [None, Member("ann", edits=["p", "q"])])
def test_a_deleted_run_leaves_every_list_and_count_until_it_is_restored(user, visitor):
    Writer(user.store, "kept", task=task("p", index=0)).record([1], {"loss": [2]}).end()
    Writer(user.store, "best", task=task("p", index=1), tags=["t"]).record([1], {"loss": [1]}).end()
    Writer(user.store, "other", task=task("q"), config={"only": 1}).end("failed", 1)

    def everything():
        found = listed(client)
        groups = client.get("/api/v1/run-groups?by=pipeline_run&best=loss").json()["groups"]
        best = [(group["total"], group["best"] and group["best"]["id"]) for group in groups]
        return ids(client), found["total"], found["states"], best, client.get("/api/v1/run-fields").json()

    with console_client(visitor) as client:
        before = everything()
        change(client, "best", "other", deleted=True)
        fields = {"pipelines": {"p": 1}, "tasks": {"train": 1}, "metrics": {"loss": 1}}
        assert everything() == (
            ["kept"],
            1,
            {"succeeded": 1},
            [(1, "kept")],
            fields | {"config": {}, "tags": {}},
        )
        (run,) = listed(client, deleted=1, search="only=1")["runs"]
        assert (run["id"], run["restorable_until"]) == ("other", run["deleted_at"] + 7 * 86400)
        assert listed(client, deleted=1)["total"] == 2
        with console_client(Member("bob", reads=["q"])) as restricted:
            assert (ids(restricted), ids(restricted, deleted=1)) == ([], ["other"])
        change(client, "best", "other", deleted=False)
        assert everything() == before and ids(client, deleted=1) == []


def test_a_listed_run_has_units_and_marks(user):
    captures = [Capture("s1", rank, "manual", "done", 1.0) for rank in (0, 1)]
    captures.append(Capture("s2", 0, "manual", "failed", 2.0))
    events = [Event(kind, 1.0, "") for kind in ("start", "hang", "resumed", "hang")]
    metrics = {"loss_scale": [math.inf], "val/loss": [math.inf], "step_time": [0.5], "peak_bytes": [9]}
    Writer(user.store, "r", captures=captures, events=events).record([1], metrics).end()
    with console_client() as client:
        (run,) = listed(client)["runs"]
    assert run["units"] == {"step_time": "seconds", "peak_bytes": "bytes"}
    assert (run["profile_count"], run["alerts"], run["non_finite_loss"]) == (1, ["hang"], "val/loss")


def test_a_finding_that_only_a_trace_shows_is_marked_as_on_the_runs_page(user):
    waits = loop(
        100_000, lambda at: [annotation(LOADER, at, 80_000), span("aten::mm", at + 80_000, 20_000)], 10
    )
    Writer(user.store, "r", captures=[Capture("s", 0, "manual", "done", 1.0)]).end()
    run = open_store(str(user.store)).run("r")
    (files,) = trace_files(run.source, run.profiles[0])
    summary = torch_summary(user.folder, waits)
    run.source.files.write(files.path(SUMMARY), encode(summary))
    with console_client() as client:
        (finding,) = client.get("/api/v1/runs/r/explanation").json()["findings"]
        (run,) = listed(client)["runs"]
        assert (run["finding"], run["finding_title"]) == (finding["summary"], KINDS[finding["kind"]])


def test_a_change_shows_at_once_while_another_process_holds_the_lease(user):
    write_runs(user.store, {"a": {}, "b": {}})
    with console_client() as client:
        assert ids(client) == ["b", "a"]
        with Lease(client.app.state.console.service(index_of).database).taken() as taken:
            change(client, "a", deleted=True)
            assert taken and ids(client) == ["b"]


def test_an_update_does_not_undo_a_change_that_was_made_while_it_read(user, monkeypatch):
    write_runs(user.store, {"a": {}})
    read, editor = updating.scan_runs, RunEditor(str(user.store), (), "ann")
    with console_client() as client:
        index = client.app.state.console.service(index_of)

        def read_and_be_overtaken(settings, keys):
            monkeypatch.setattr(updating, "scan_runs", read)
            found = read(settings, keys)
            editor.edit(editor.find("a"), add_tags=["new"])
            index.rescan(["a"])
            return found

        monkeypatch.setattr(updating, "scan_runs", read_and_be_overtaken)
        index.catch_up()
        monkeypatch.setattr(index, "update", lambda: None)
        assert ids(client, tag="new") == ["a"]
