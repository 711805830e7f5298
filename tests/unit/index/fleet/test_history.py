"""A pipeline's tasks against its runs: what is marked, what is said to have changed, and who sees it."""

import dataclasses
import shutil

import pytest

from mldiag.index.fleet import comparing
from mldiag.model.links import pipeline_page
from tests.support.fleet import VISION, history, marks, night, runs_in, set_up
from tests.support.stored import Member, Writer, console_client, task
from tests.support.timelines import EPOCH, NIGHT, Timeline, noisy
from tests.support.user import wait_for


def test_the_night_it_got_slower_is_marked_as_the_comparison_has_it_with_what_was_new(user):
    for number, seconds in enumerate([0.1, 0.1, 0.1, 0.1, 0.14, 0.14, 0.1], 1):
        is_new = number >= 5
        config = {"ds": f"2026-03-0{number}", "shard": f"part {number}", "workers": 1 if is_new else 8}
        command = ["--day", f"d{number}", f"--workers={config['workers']}", *["--no-amp"] * is_new]
        night(user.store, number, seconds, info=set_up(config, f"commit{number}", command))
    with console_client() as client:
        found = history(client)
        slower = runs_in(found)[4]
        compared = client.get(f"/api/v1/runs/{slower['id']}/comparison").json()
    assert marks(found) == ["unknown", "same", "same", "same", "slower", "same", "faster"]
    assert (slower["speed"]["ratio"], slower["speed"]["base"]) == (
        compared["step_time_ratio"],
        compared["base"]["id"],
    )
    assert slower["speed"]["changes"] == [
        "commit commit4 → commit5",
        "config workers 8 → 1",
        "--no-amp added (on)",
    ]


def test_a_change_within_the_tasks_usual_variation_is_not_marked(user):
    for number, (unsteady, steady) in enumerate(
        [(100, 100), (108, 100), (99, 100), (107, 100), (100, 100), (108, 108)]
    ):
        night(user.store, number, unsteady / 1000, name="unsteady")
        night(user.store, number, steady / 1000, name="steady")
    night(user.store, 6, 0.16, name="unsteady")
    with console_client() as client:
        found = history(client)
    assert marks(found, "unsteady") == ["unknown", *["usual"] * 5, "slower"]
    assert marks(found, "steady")[-2:] == ["slower", None]


def test_another_batch_size_other_hardware_and_a_busy_machine_are_not_blamed(user):
    night(user.store, 1, info=set_up({"batch_size": 32}))
    night(user.store, 2, 0.2, info=set_up({"batch_size": 64}))
    night(user.store, 3, 0.4, info=set_up({"batch_size": 64}, gpus=1))
    for number, delay in ((1, 0.0), (2, 0.5)):
        of = task("vision", "shared", f"night-{number}")
        timeline = Timeline(user.store, task=of, at=EPOCH + number * NIGHT).wait(1).machine()
        for block in range(30):
            timeline.steps(noisy(0.1 / (1 - delay), 10, block, 0.02)).machine(delay, on_cpu=0.1)
        timeline.end()
    with console_client() as client:
        found = history(client)
    assert marks(found) == ["unknown", "not_comparable", "not_comparable"]
    assert "batch_size 32 → 64" in runs_in(found)[1]["speed"]["note"]
    assert marks(found, "shared")[1] in ("same", "inconclusive")


def test_a_task_without_steps_goes_by_its_duration(user):
    for number, seconds in enumerate([600, 660, 1200]):
        Timeline(user.store, task=task("vision", pipeline_run=f"n{number}"), at=EPOCH + number * NIGHT).wait(
            seconds
        ).end()
    with console_client() as client:
        found = history(client)
    assert marks(found) == ["unknown", "usual", "slower"]
    assert runs_in(found)[2]["speed"]["measure"] == "duration"


def test_a_fraction_of_a_second_in_a_short_task_does_not_stand_out(user):
    for number, seconds in enumerate([0.2, 0.6, 4]):
        of = task("vision", pipeline_run=f"n{number}")
        Timeline(user.store, task=of, at=EPOCH + number * NIGHT).wait(seconds).end()
    with console_client() as client:
        assert marks(history(client)) == ["unknown", "usual", "slower"]


def test_quick_steps_that_were_timed_briefly_must_double_to_stand_out(user):
    for number, seconds in enumerate([0.0007, 0.00105, 0.0007, 0.002]):
        night(user.store, number, seconds, name="brief")
        of = task("vision", "long", f"night-{number}")
        Timeline(user.store, task=of, at=EPOCH + number * NIGHT).steps(
            noisy(seconds, 4000, number, 0.02)
        ).end()
    with console_client() as client:
        found = history(client)
    assert marks(found, "brief") == ["unknown", "usual", "usual", "slower"]
    assert marks(found, "long") == ["unknown", "slower", "faster", "slower"]


def test_a_failure_has_its_changes_and_is_no_baseline_and_a_retry_replaces_it(user):
    good = night(user.store, 1, info=set_up())
    night(user.store, 2, 0.2, "failed", info=set_up(commit="bbb"))
    night(user.store, 3, 0.2)
    with console_client() as client:
        found = history(client)
        assert marks(found) == ["unknown", "failed", "slower"]
        assert [run["speed"]["base"] for run in runs_in(found)] == [None, good, good]
        assert runs_in(found)[1]["speed"]["changes"] == ["commit aaa → bbb"]
        assert [each["state"] for each in found["pipeline_runs"]] == ["succeeded", "failed", "succeeded"]

        retried = night(user.store, 2, 0.2, attempt="a2", at=EPOCH + 2 * NIGHT + 600)
        client.patch(f"/api/v1/runs/{retried}", json={"note": "makes the index read it"}).raise_for_status()
        found = history(client)
    assert marks(found) == ["unknown", "slower", "same"] and runs_in(found)[1]["attempt_count"] == 2


def test_a_deleted_run_leaves_at_once_and_is_no_baseline_until_it_is_restored(user):
    runs = [night(user.store, number, seconds) for number, seconds in enumerate([0.1, 0.2, 0.2])]
    with console_client() as client:
        assert marks(history(client)) == ["unknown", "slower", "same"]
        client.post("/api/v1/run-edits", json={"runs": runs[1:2], "deleted": True}).raise_for_status()
        assert runs[1] not in client.get(VISION).text
        assert marks(history(client)) == ["unknown", "slower"]
        client.post("/api/v1/run-edits", json={"runs": runs[1:2], "deleted": False}).raise_for_status()
        assert marks(history(client)) == ["unknown", "slower", "same"]


def test_a_mapped_task_folds_into_its_most_notable_instance_and_unfolds(user):
    for number in (1, 2):
        for index in range(3 + number):
            seconds = 0.1 * (index + 1) * (2 if (number, index) == (2, 1) else 1)
            night(
                user.store,
                number,
                seconds,
                "failed" if (number, index) == (2, 3) else "succeeded",
                index=index,
            )
    parent = task("vision", pipeline_run="night-2", index=0)
    Writer(user.store, "child", task=parent, parent=parent.run_id).end("failed")
    with console_client() as client:
        (row,) = history(client)["tasks"]
        unfolded, some = history(client, task="train"), history(client, task="train", instances=2)
    assert row["cells"][0]["marks"] == {"same": 2, "slower": 1, "failed": 1, "unknown": 1}
    assert row["cells"][0]["run"]["index"] == 3
    assert marks(unfolded, "train[1]") == ["unknown", "slower"] and marks(unfolded, "train[4]") == [
        None,
        "unknown",
    ]
    assert [each["name"] for each in some["tasks"]] == ["train[0]", "train[1]"]
    assert (some["has_more_instances"], unfolded["has_more_instances"]) == (True, False)


def test_pages_of_older_runs_and_the_order_of_tasks(user):
    for number in range(5):
        for place, name in enumerate(["prepare", "retired", "train"] if number < 3 else ["prepare", "train"]):
            night(user.store, number, name=name, at=EPOCH + number * NIGHT + place)
    with console_client() as client:
        pages = [history(client, offset=offset, limit=3) for offset in (0, 3, 6)]
    assert [[each["name"][-1] for each in page["pipeline_runs"]] for page in pages] == [
        list("432"),
        list("10"),
        [],
    ]
    assert [page["has_older"] for page in pages] == [True, False, False]
    assert [row["name"] for row in pages[0]["tasks"]] == ["prepare", "retired", "train"]


def test_only_the_runs_that_a_page_shows_are_compared_and_only_once(user, monkeypatch):
    compared, original = [], comparing.speed_change
    monkeypatch.setattr(
        comparing, "speed_change", lambda each: compared.append(each.run.id) or original(each)
    )
    runs = [night(user.store, number) for number in range(4)]
    for _ in range(2):
        with console_client() as client:
            history(client, limit=2)
    assert sorted(compared) == sorted(runs[2:])


def test_runs_that_were_copied_in_are_compared_too(user):
    night(user.store, 1), night(user.store, 2, 0.2)
    shutil.rmtree(user.store / "tasks")
    with console_client() as client:
        assert marks(history(client)) == ["unknown", "slower"]


def test_a_running_task_is_judged_when_it_ends(user):
    writer = Writer(user.store, task=task("vision"))
    with console_client() as client:
        assert marks(history(client)) == ["running"]
        writer.end("failed", 1, "ValueError: bad batch")
        wait_for(lambda: marks(history(client)) == ["failed"], what="its end")


@pytest.mark.parametrize("name", ["vision", "unknown"])
def test_a_pipeline_is_refused_to_a_user_who_may_not_read_it_whether_or_not_it_exists(user, name):
    night(user.store, 1)
    with console_client(Member("eve", reads=["speech"])) as client:
        for path in (f"/pipelines/airflow/default/{name}", f"/api/v1/pipelines/airflow/default/{name}"):
            assert client.get(path).status_code == 403


def test_a_run_with_attempts_of_another_pipeline_or_deployment_is_left_out(user):
    own = task("vision")
    Writer(user.store, own.run_id, task=task("speech"), attempt="a0", started_at=EPOCH).end()
    Writer(user.store, task=own).end()
    Writer(user.store, task=dataclasses.replace(own, deployment="staging")).end()
    with console_client(Member("rita", reads=["vision"])) as client:
        assert history(client)["pipeline_runs"] == []


def test_any_text_can_name_a_pipeline_its_run_and_its_task(user):
    odd = "a/../<b> 100% \0é"
    of = task(odd, odd + "\ud800", odd + "\ud800")
    Writer(user.store, task=of).end()
    with console_client() as client:
        found = history(client, f"/api/v1/{pipeline_page(of.of_pipeline)}")
    assert (found["pipeline_runs"][0]["name"], found["tasks"][0]["name"]) == (of.pipeline_run, of.task)
