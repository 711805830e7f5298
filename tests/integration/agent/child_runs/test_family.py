"""A task and its child runs in the store, the index, the runs table and TensorBoard."""

import collections
import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

import mldiag
from mldiag.agent.collect.event_files import read_records
from mldiag.model.identity import new_dated_id
from mldiag.settings import load_settings
from mldiag.store.formats.tfscalars import scalars_in
from mldiag.store.lineage import Lineage
from mldiag.viewers.located import locate
from mldiag.viewers.mirror import Mirror
from tests.support.browser import open_page
from tests.support.console import start_console
from tests.support.listing import listed
from tests.support.stored import Writer, console_client, task
from tests.support.user import wait_for

SWEEP = """
for name, accuracy in [("low", 0.5), ("high", 0.75), ("broken", 1.0)]:
    try:
        with mldiag.run(name=name, config={"target": accuracy}):
            for _ in mldiag.steps(range(2)):
                metrics.record({"accuracy": accuracy})
                time.sleep(0.01)
            assert name != "broken"
    except AssertionError:
        pass
    sys.stdin.readline()
"""


def curves(folder):
    """In the event files, by the name of their folder below the attempt's."""
    found = collections.defaultdict(list)
    for path in sorted(Path(folder).rglob("*.tfevents.*")):
        name = "/".join(path.relative_to(folder).parts[1:-1]).partition(".")[0]
        for record in read_records(path, 0, 10**6):
            for tag, _, _, value in scalars_in(record):
                found[name] += [value] * (tag == "accuracy")
    return {name: values for name, values in found.items() if values}


def mirror_of(folder, run_id):
    settings = load_settings()
    return Mirror(folder, locate(settings, run_id), lambda: locate(settings, run_id))


def test_tensorboard_shows_each_child_apart_also_the_first_that_it_had_shown_as_the_task(user):
    job = user.start(user.wrapped(user.script(SWEEP)), stdin=-1, env={"MLDIAG_SHIP_INTERVAL": "200ms"})
    wait_for(lambda: user.runs() and user.latest().step == 1)
    parent = user.latest()
    mirror = mirror_of(user.folder / "mirror", parent.id)
    mirror.copy_scalars()
    assert curves(mirror.folder) == {"": [0.5, 0.5]}
    job.communicate("\n\n\n")
    mirror.follow(locate(load_settings(), parent.id))
    mirror.copy_scalars()
    expected = {"low": [0.5] * 2, "high": [0.75] * 2, "broken": [1.0] * 2}
    assert curves(mirror.folder) == curves(parent.tensorboard_dir) == expected
    for child in (run for run in user.runs() if run.parent):
        own = mirror_of(user.folder / child.id, child.id)
        own.copy_scalars()
        assert curves(own.folder) == curves(child.tensorboard_dir) == {"": expected[child.name]}


def test_the_table_knows_the_family_and_the_best_and_gc_takes_it_as_one(user):
    user.run(user.script(SWEEP))
    parent = user.latest()
    assert [run.id for run in Lineage([parent.store], None, "train.py").runs(10)] == [parent.id]
    assert Lineage([parent.store], None, "high").runs(10) == []
    url = start_console(user)
    with open_page() as page:
        page.goto(url)
        page.get_by_role("link", name="3 child runs").click()
        expect(page.locator("tr.run")).to_have_count(3)
        expect(page.locator("tr.run").first).to_contain_text("in train.py")
        expect(page.locator("tr.run").first).to_contain_text(" ms")
        page.select_option("#by", "sweep")
        expect(page.locator(".winner")).to_have_text("Best accuracy 0.75 (highest) high")
        page.get_by_role("button", name="failed 1").click()
        expect(page.locator(".winner")).to_have_text("Best accuracy 1 (highest) broken failed")
    kept = user.json("gc", "--older-than", "1h")
    assert kept["deleted"] == [] and len(user.runs()) == 4
    gone = user.json("gc", "--max-size", "1KB")
    assert [entry["id"] for entry in gone["deleted"]] == [parent.id] and gone["size_after"] == 0
    assert [path for path in user.store.rglob("*") if path.is_file() and "tasks" not in path.parts] == []


def test_a_deleted_childs_points_are_in_no_export_of_its_parent(user):
    user.run(user.script(SWEEP))
    parent, store = user.latest(), mldiag.open_store()
    store.delete("high")
    exported = user.mldiag("export", parent.id, *store.run(parent.id).children, "--format", "jsonl").stdout
    points = [point for point in map(json.loads, exported.splitlines()) if point["metric"] == "accuracy"]
    assert {(point["run_name"], point["value"]) for point in points} == {("low", 0.5), ("broken", 1.0)}


def test_the_console_finds_children_that_are_stored_elsewhere(user, monkeypatch):
    away = user.folder / "away"
    monkeypatch.setenv("MLDIAG_ALLOWED_STORES", str(away))
    with console_client() as client:
        assert listed(client)["runs"] == []
        user.run(user.script(SWEEP), "--store", away)
        wait_for(lambda: listed(client)["total"] == 4)
        (parent,) = (run for run in listed(client)["runs"] if run["child_count"] == 3)
        assert [run["name"] for run in listed(client, parent=parent["id"])["runs"]] == [
            "broken",
            "high",
            "low",
        ]


@pytest.mark.parametrize(
    ("metric", "goals", "best"),
    [
        ("val/acc", {}, 2),
        ("eval_loss", {}, 1),
        ("top1", {}, 2),
        ("value", {"value": "max"}, 2),
        ("other", {}, 1),
    ],
)
def test_the_best_follows_the_study_or_the_name(user, metric, goals, best):
    for value, state in [(0, "failed"), (1, "succeeded"), (2, "succeeded"), (3, "cancelled")]:
        writer = Writer(user.store, task=task("p", index=value), goals=goals, attempt=new_dated_id())
        writer.record([0], {metric: [value]}).end(state)
    with console_client() as client:
        listed(client)
        (group,) = client.get("/api/v1/run-groups", params={"by": "sweep", "best": metric}).json()["groups"]
    assert group["best"]["last_metrics"][metric] == best
