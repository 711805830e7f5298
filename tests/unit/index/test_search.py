"""Searching, filtering, sorting, paging and grouping, and what each user sees of it."""

import math
import time

import pytest

from mldiag.console.api.search_schemas import RunFields, RunGroupList
from mldiag.model.identity import Task
from tests.support.listing import ids, listed
from tests.support.stored import Member, Writer, console_client, task

ODD = 'a <b> "100%" _\0\ud800\'); DROP TABLE runs; --'


@pytest.fixture
def client(user):
    """From the oldest to the newest: a, b, c, d, e, f."""
    rows = {
        "a": (0.5, 10, {"opt": {"lr": 0.1, "name": "Adam"}, "seed": 2**60 + 1}, task("vision")),
        "b": (math.nan, 30, {"opt": {"lr": "3e-4", "name": "sgd"}, "seed": 2**60}, task("vision", "eval")),
        "c": (0.25, 20, {"opt": {"lr": "auto"}, "amp": True, "layers": [1, 2]}, task("speech")),
        "d": (None, None, {ODD: ODD}, None),
        "e": (math.inf, 5, {"opt": {"lr": math.nan}}, None),
        "f": (2.0, 40, {"opt": {"lr": 1}}, None),
    }
    for age, (run, (loss, step, config, of)) in enumerate(reversed(rows.items())):
        name = ODD if run == "d" else run.upper() + "-Größe"
        writer = Writer(
            user.store, run, task=of, name=name, config=config, started_at=time.time() - 100 * age
        )
        if step:
            writer.record([step], {"loss": [loss]})
        failed = ("failed", 1, "ValueError: bad batch\nmore") if run == "b" else ()
        writer.end(*failed, after=60 - (step or 0))
    with console_client() as client:
        yield client


def test_sorting_puts_nan_and_nothing_last_both_ways_on_every_page(client):
    orders = {
        "-start": "fedcba",
        "start": "abcdef",
        "metric.loss": "cafedb",
        "-metric.loss": "efacdb",
        "config.opt.lr": "bafced",
        "-config.opt.lr": "fabced",
        "metric.none": "fedcba",
        "step": "eacbfd",
        "-step": "fbcaed",
        "duration": "fbcaed",
        "name": "abcefd",
        "state": "bfedca",
        "pipeline": "cbafed",
        "-task": "cabfed",
        "failure": "bfedca",
    }
    assert {sort: "".join(ids(client, sort=sort)) for sort in orders} == orders
    for sort in ("config.opt.lr", "-metric.loss", "pipeline"):
        pages = [ids(client, sort=sort, offset=offset, limit=2) for offset in range(7)]
        assert ["".join(page) for page in pages] == [orders[sort][at : at + 2] for at in range(7)]


def test_filters(client):
    conditions = {
        "metric.loss<0.5": "c",
        "metric.loss <= 0.5": "ca",
        "metric.loss>0.5": "fe",
        "metric.loss!=0.5": "fec",
        "metric.loss>=-inf": "feca",
        "metric.loss=0": "",
        "metric.loss=NaN": "b",
        "metric.loss!=NaN": "feca",
        "config.opt.lr=0.0003": "b",
        "config.opt.lr==1.0": "f",
        "config.opt.lr<1e9": "fba",
        "config.opt.lr!=auto": "fba",
        "config.opt.name~ADA": "a",
        "config.opt.name~%": "",
        "config.amp=true": "c",
        "config.layers=[1, 2]": "c",
        f"config.seed={2**60 + 1}": "a",
        '"config.a <b> \\"100%\\" _\\u0000\\ud800\'); DROP TABLE runs; --" ~ DROP': "d",
        "step>=30": "fb",
        "duration<30": "f",
    }
    assert {where: "".join(ids(client, where=where)) for where in conditions} == conditions
    assert ids(client, where=["metric.loss<1", "config.opt.lr<1"]) == ["a"]
    assert ids(client, pipeline=["vision", "speech"], task="train") == ["c", "a"]
    searches = {"BAD batch": "b", "vision a-GRÖSSE": "a", "%": "d", "_": "d", "\0": "d", "nightly": "cba"}
    assert {words: "".join(ids(client, search=words)) for words in searches} == searches
    found = listed(client, pipeline="vision", state="failed")
    assert (found["total"], found["states"]) == (1, {"failed": 1, "succeeded": 1})
    assert (found["runs"][0]["failure"], found["runs"][0]["last_metrics"]) == (
        "ValueError: bad batch",
        {"loss": "NaN"},
    )


def test_any_text_comes_back_exactly(client):
    (run,) = client.get("/api/v1/runs", params={"search": "drop"}).json()["runs"]
    assert (run["name"], run["config"]) == (ODD, {ODD: ODD})


def test_a_wrong_request_names_the_fix(client):
    mistakes = {
        "runs?where=loss": "Write a field, one of",
        "runs?where=loss<1": "Give metric.NAME, config.KEY",
        "runs?where=metric.loss<NaN": "needs a number",
        "runs?where=metric.loss=low": "needs a number",
        "runs?where=step~1": "is a number",
        'runs?where="metric.\\x"=1': "Double each backslash",
        "runs?sort=words": "Cannot sort by 'words'",
        "runs?state=done": "'running'",
        "runs?limit=501": "500",
        "runs?group=ffffffffffffffff": "group",
        "run-groups?by=task": "'pipeline_run' or 'sweep'",
    }
    for address, advice in mistakes.items():
        answer = client.get(f"/api/v1/{address}")
        assert answer.status_code == 400 and advice in answer.json()["message"], address


def grouped(client, **query):
    listed(client)
    answer = client.get("/api/v1/run-groups", params=query)
    RunGroupList.model_validate_json(answer.text, strict=True)
    return answer.json()


def summary(client, **query):
    return [
        (g["name"], g["total"], g["best"] and g["best"]["name"]) for g in grouped(client, **query)["groups"]
    ]


def test_groups_by_pipeline_run_and_by_sweep_with_their_best(user):
    for index, loss in enumerate([0.7, math.nan, 0.2]):
        writer = Writer(user.store, task=task("p", "tune", index=index)).record([1], {"loss": [loss]})
        writer.end("failed" if index == 1 else "succeeded")
    Writer(user.store, task=task("p", "prepare"), config={"sweep": False})
    Writer(user.store, task=task("p", "tune", "weekly", index=0)).record([1], {"loss": [math.nan]})
    for name, instance in [("loop", "x"), ("loop", "y"), ("single", "z")]:
        Writer(user.store, task=Task("kfp", "default", "k", "1", name, None, instance))
    for name, loss in [("s1", 3), ("s2", 4)]:
        Writer(user.store, name, config={"sweep": "lr"}).record([1], {"loss": [loss]})
    with console_client() as client:
        assert summary(client, by="sweep", best="loss") == [
            ("lr", 2, "s1"),
            ("k.loop · 1", 2, None),
            ("p.tune · weekly", 1, None),
            ("p.tune · nightly", 3, "p.tune[2]"),
        ]
        assert summary(client, by="pipeline_run", best="loss", goal="max") == [
            ("k · 1", 3, None),
            ("p · weekly", 1, None),
            ("p · nightly", 4, "p.tune[0]"),
        ]
        assert summary(client, by="sweep", best="loss", where="metric.loss>0.5", pipeline="p") == [
            ("p.tune · nightly", 1, "p.tune[0]")
        ]
        assert grouped(client, by="sweep", limit=3)["more"]
        last = grouped(client, by="sweep", offset=3, limit=3)
        (group,) = last["groups"]
        assert (group["states"], last["more"]) == ({"succeeded": 2, "failed": 1}, False)
        members = listed(client, group=group["id"], sort="metric.loss")["runs"]
        assert [run["task"]["index"] for run in members] == [2, 0, 1]


def test_a_user_learns_nothing_of_other_pipelines(user):
    shared = {"sweep": "all"}
    mine = Writer(user.store, task=task("open"), config=shared).record([1], {"loss": [5]}).end()
    Writer(user.store, task=task("open"), attempt="a0", started_at=1e9).end()
    next(user.store.glob(f"runs/{mine.run_id}/status/*")).with_name("torn.json").write_text("{")
    secrets = [
        Writer(user.store, task=task("secret", "secret"), config={**shared, "secret": 1}),
        Writer(user.store, "secret-no-pipeline", config=shared),
        Writer(user.store, task=Task("airflow", "secret", "open", "nightly", "train")),
        Writer(user.store, "secret-mixed", task=task("secret"), started_at=1e9),
        Writer(user.store, "secret-mixed", task=task("open"), attempt="a2"),
        Writer(user.store, "secret-damaged", task=task("secret")),
        Writer(user.folder / "secret-store", task=task("secret", "away"), home=user.store),
    ]
    for writer in secrets:
        writer.record([1], {"loss": [1], "secret": [1]})
    next(user.store.glob("runs/secret-damaged/status/*")).write_text("{")
    (user.store / f"runs/{secrets[0].run_id}/status/secret.json").write_text("{")
    with console_client() as client:
        assert (listed(client)["total"], listed(client)["index"]["problem_count"]) == (5, 4)
    with console_client(Member("ann", reads=["open"])) as client:
        found, fields = listed(client), client.get("/api/v1/run-fields")
        assert (ids(client), found["total"], found["states"]) == ([mine.run_id], 1, {"succeeded": 1})
        assert found["index"]["problem_count"] == 1 and "torn.json" in found["index"]["problems"][0]
        assert RunFields.model_validate_json(fields.text).model_dump() == fields.json()
        assert fields.json() == {
            "pipelines": {"open": 1},
            "tasks": {"train": 1},
            "metrics": {"loss": 1},
            "config": {"sweep": 1},
            "tags": {},
        }
        assert summary(client, by="sweep", best="loss") == [("all", 1, "open.train")]
        assert summary(client, by="pipeline_run") == [("open · nightly", 1, None)]
        assert ids(client, sort="metric.secret") == [mine.run_id]
        assert listed(client, where="metric.secret=1")["states"] == {}
        assert "secret" not in str(found) + client.get("/").text
    with console_client(Member("both", reads=["open", "secret"])) as client:
        assert set(ids(client)) == {mine.run_id, secrets[0].run_id, "secret-mixed"}
    with console_client(Member("nobody")) as client:
        assert (ids(client), listed(client)["index"]["problems"]) == ([], [])
