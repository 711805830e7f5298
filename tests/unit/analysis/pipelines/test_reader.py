"""Reading a pipeline run from the store: each task's figures, and what a second reading costs."""

import shutil
import time

import pytest

import mldiag
from mldiag.analysis.pipelines.reader import read_pipeline_run
from mldiag.model.captures import Capture
from mldiag.settings import load_settings
from mldiag.store.deleting import DeletingEditor
from mldiag.store.formats.records import Event, Info
from tests.support.console import Bucket
from tests.support.findings import rank_time
from tests.support.pipeline_runs import TONIGHT, begin, of_night, read, reader_of, running, trained
from tests.support.stored import Writer, task


def test_each_try_has_its_phases_and_the_task_its_last_try_and_the_figures_of_its_own_pages(user):
    base = trained(user.store, "train", night=1)
    trained(user.store, "train", state="failed")
    late = {"after": 100, "number": 2, "rank_times": [rank_time(input=50, forward=50)]}
    run_id = begin(user.store, "train", **late).steps([3]).steps([0.2] * 200).wait(7).end()
    (found,) = read(user.store).tasks
    failed, last = found.tries
    assert (failed.state, failed.cause, found.state, found.cause) == (
        "failed",
        "device_oom",
        "succeeded",
        None,
    )
    times = (last.queued_at, last.started_at, last.training_from, last.training_to, last.ended_at)
    assert [at - TONIGHT for at in times] == pytest.approx([90, 100, 107.8, 148, 155], abs=0.01)
    compared = mldiag.compare("last-good", run_id)
    assert (found.speed.verdict, found.speed.base_run_id) == ("slower", base)
    assert found.step_time == compared.run.rates.step_time == pytest.approx(0.2)
    assert found.speed.change == compared.step_time_ratio - 1
    assert found.findings == mldiag.explain(run_id).findings != []


def test_a_change_is_named_only_if_the_runs_are_comparable_and_it_is_more_than_noise(user):
    tonight = {"same": 0.1, "a_little": 0.106, "slower": 0.13, "faster": 0.05, "larger": 0.2}
    for name, seconds in tonight.items():
        trained(user.store, name, night=1, info=Info({"batch_size": 32}))
        trained(user.store, name, seconds=seconds, info=Info({"batch_size": 64 if name == "larger" else 32}))
    trained(user.store, "new")
    found = read(user.store)
    speeds = {each.task: each.speed for each in found.tasks}
    assert {name: speed.text for name, speed in speeds.items()} == {
        "same": "no change",
        "a_little": "as usual",
        "slower": "31% slower",
        "faster": "50% faster",
        "larger": "not comparable",
        "new": "no baseline",
    }
    assert speeds["larger"].change is None and "batch_size 32 → 64" in speeds["larger"].reason
    assert [(each.kind, each.subject) for each in found.attention] == [("slower", "slower")]


def test_a_task_without_a_profile_says_why(user):
    stepped = {"step": 199}
    trained(user.store, "off", info=Info(plan="rule 1 does not apply"), **stepped)
    trained(user.store, "short", info=Info(profile="500-510"), **stepped)
    trained(user.store, "broken", captures=[Capture("s", 0, "scheduled", "failed", 0, reason="no CUPTI")])
    begin(user.store, "profiled").profiled([0.1] * 5, [{"matmul": 0.1}]).end()
    found = {each.task: (each.profiles, each.no_profile, each.plan) for each in read(user.store).tasks}
    assert found == {
        "off": (0, "No profile was scheduled.", "rule 1 does not apply"),
        "short": (0, "The job ended before the schedule `500-510` called for a capture.", None),
        "broken": (0, "The capture failed: no CUPTI.", None),
        "profiled": (1, None, None),
    }


def test_a_second_reading_asks_a_bucket_only_about_running_tasks(user):
    bucket = Bucket(user.store)
    for index in range(20):
        trained(user.store, "sweep", index=index)
    live = running(user.store, "train")
    for pointer in user.store.glob("pipeline_runs/*/*"):
        pointer.write_text(pointer.read_text().replace(str(user.store), bucket.uri))
    reader = reader_of(bucket.uri)
    assert len(reader.read().tasks) == 21 <= len(bucket.read(".json"))
    live.status.events.append(Event("hang", time.time(), "no step for 5 min"))
    live.save()
    bucket.requests.clear()
    found = reader.read()
    assert [each.text for each in found.attention] == ["train seems to hang: no step for 5 min."]
    assert len(found.tasks) == 21
    assert {path.split("/")[1] for _, path in bucket.requests if path.startswith("runs/")} == {live.run_id}
    assert [verb for verb, path in bucket.requests if path.startswith("pipeline_runs/")] == ["ls"]


def test_a_new_try_a_new_name_and_a_deletion_show_at_the_next_reading(user):
    ids = [trained(user.store, "sweep", state="failed", index=i, info=Info({"lr": i})) for i in range(3)]
    reader, editor = reader_of(user.store), DeletingEditor(str(user.store), [], "eve")
    assert [each.title for each in reader.read().tasks] == [f"sweep[{i}] (lr={i})" for i in range(3)]
    trained(user.store, "sweep", index=0, after=100, number=2)
    editor.edit(editor.find(ids[1]), name="the best")
    editor.delete([editor.find(ids[2])])
    found = [(each.title, each.state) for each in reader.read().tasks]
    assert found == [("sweep[0]", "succeeded"), ("the best", "failed")]
    editor.restore([editor.find(ids[2])])
    assert len(reader.read().tasks) == 3


def test_a_reading_that_runs_out_of_time_lists_every_task_and_the_next_goes_on(user):
    trained(user.store, "train")
    reader = reader_of(user.store)
    early, whole = reader.read(seconds=-1), reader.read()
    assert (early.unmeasured, early.tasks[0].state, early.tasks[0].step_time) == (1, "succeeded", None)
    assert (whole.unmeasured, whole.tasks[0].step_time) == (0, pytest.approx(0.1, rel=0.02))


def test_it_leaves_out_what_is_not_its_own_and_names_what_it_cannot_read(user):
    trained(user.store, "train")
    shared = trained(user.store, "shared")
    Writer(user.store, shared, task=task("speech"), attempt="b").end()
    Writer(user.folder / "elsewhere", task=of_night("far"), home=user.store).end()
    damaged = trained(user.store, "damaged")
    next((user.store / "runs" / damaged / "status").iterdir()).write_text("{")
    found = read(user.store)
    assert [each.task for each in found.tasks] == ["train"]
    assert ["allowed_stores" in found.problems[0], "damaged" in found.problems[1]] == [True, True]


def test_runs_that_were_copied_into_the_store_are_found_from_any_of_them(user):
    first, _ = trained(user.store, "first"), trained(user.store, "second", after=50)
    shutil.rmtree(user.store / "pipeline_runs")
    found = read_pipeline_run(mldiag.open_store().run(first), load_settings())
    assert [each.task for each in found.tasks] == ["first", "second"]
