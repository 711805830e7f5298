"""Joining the store's runs with the task instances that Airflow knows."""

import pytest

from mldiag.store.formats.records import Info
from tests.support.pipeline_runs import TONIGHT, in_airflow, read, trained


def test_tasks_without_a_run_appear_in_order_of_start_and_other_operators_apart(user):
    trained(user.store, "train", after=60)
    times = {"queued_at": TONIGHT, "started_at": TONIGHT + 1, "ended_at": TONIGHT + 9}
    found = read(
        user.store,
        in_airflow("export", "none"),
        in_airflow("extract", "failed", records_a_run=False, **times),
        in_airflow("prepare", "failed", **times),
        in_airflow("train", "success", queued_at=TONIGHT + 20),
    )
    assert [(each.task, each.state, bool(each.run_id)) for each in found.tasks] == [
        ("prepare", "failed", False),
        ("train", "succeeded", True),
        ("export", "none", False),
    ]
    assert [each.task for each in found.other_tasks] == ["extract"]
    assert [each.subject for each in found.attention] == ["prepare", "extract"]
    assert found.tasks[1].tries[0].queued_at == TONIGHT + 20
    assert (found.started_at, found.ended_at) == (TONIGHT, None)


@pytest.mark.parametrize(
    ("state", "try_number", "shown", "cause"),
    [
        ("failed", 1, "failed", "device_oom"),
        ("running", 1, "failed", "device_oom"),  # the job has ended, and its worker not yet
        ("up_for_retry", 2, "up_for_retry", "device_oom"),
        ("up_for_retry", 3, "up_for_retry", None),  # the second try recorded nothing
        ("none", 2, "none", None),
        ("running", 2, "running", None),
        ("failed", 2, "failed", None),
        ("skipped", 1, "skipped", None),
    ],
)
def test_an_earlier_try_is_not_the_tasks_state(user, state, try_number, shown, cause):
    run_id = trained(user.store, "train", state="failed")
    (found,) = read(user.store, in_airflow("train", state, try_number=try_number)).tasks
    assert (found.state, found.cause, found.step_time is None) == (shown, cause, cause is None)
    assert (found.run_id, found.tries[0].cause) == (run_id, "device_oom")


def test_the_tries_of_a_deleted_dag_run_are_left_out(user):
    trained(user.store, "train", state="failed", number=3)
    trained(user.store, "removed")
    again = {"pipeline_run_created_at": TONIGHT + 500}
    (waiting,) = read(user.store, in_airflow("train", "scheduled", **again)).tasks
    assert (waiting.state, waiting.run_id, waiting.tries) == ("scheduled", None, [])
    trained(user.store, "train", after=600)
    found = read(user.store, in_airflow("train", "success", **again))
    assert ([each.try_number for each in found.tasks[0].tries], found.attention) == ([1], [])


def test_airflows_label_comes_before_the_config_and_its_failure_is_said(user):
    for index in range(2):
        trained(user.store, "fit", index=index, info=Info({"optimizer": {"lr": index}, "epochs": 3}))
    found = read(user.store, in_airflow("fit", "failed", index=0, label="tiny"))
    assert [each.title for each in found.tasks] == ["fit[0] (tiny)", "fit[1] (lr=1)"]
    assert [each.statement for each in found.attention] == ["is marked as failed"]
