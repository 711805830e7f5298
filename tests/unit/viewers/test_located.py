"""Which attempt a try's number means, when a DAG run has been deleted and made again."""

import dataclasses

import pytest

from mldiag.model.identity import Task
from mldiag.model.orchestrated import OrchestratedTask
from mldiag.settings import load_settings
from mldiag.viewers.located import locate
from tests.support.pipeline_runs import of_night, read
from tests.support.stored import Writer

TASK = of_night("train")


def with_tries(user, numbers, task=TASK):
    """Stores a try every 100 s from the time 1000, each of which takes 10 s."""
    for place, number in enumerate(numbers):
        at = 1000 + 100 * place
        Writer(user.store, task=task, attempt=f"a{place}", try_number=number, started_at=at).end(after=10)
    return locate(load_settings({"store": str(user.store)}), task.run_id)


def in_airflow(try_number, **fields):
    return OrchestratedTask(TASK, "running", False, True, try_number=try_number, **fields)


def test_tries_from_before_the_count_began_anew_are_set_apart(user):
    run = with_tries(user, [1, 2, 3, 1, 2])
    earlier = [f"Try {number} of an earlier DAG run" for number in (1, 2, 3)]
    assert [each.title for each in run.attempts] == [*earlier, "Try 1", "Try 2"]
    assert (run.current_try(1).attempt.id, run.current_try(3)) == ("a3", None)
    assert run.choose(3).number == run.choose(attempt_id="a2").number == 3
    assert [each.attempt for each in read(user.store).tasks[0].tries] == ["a3", "a4"]


def test_a_pipeline_run_that_kfp_retries_keeps_its_tries(user):
    run = with_tries(user, [1, 1], Task("kfp", "default", "vision", "nightly", "train"))
    assert [each.title for each in run.attempts] == ["Try 1", "Try 1"]


@pytest.mark.parametrize(("created_at", "found"), [(1005, "a0"), (1050, None)])
def test_airflow_tells_an_earlier_dag_runs_try_even_before_the_task_starts_again(user, created_at, found):
    task = in_airflow(1, pipeline_run_created_at=created_at)  # at 1005, the worker's clock is behind
    current = with_tries(user, [1]).as_known_to(task).attempt_of(task)
    assert (current and current.attempt.id) == found


def test_a_try_that_took_over_a_remote_job_has_that_jobs_attempt(user):
    run, task = with_tries(user, [1]), in_airflow(2, started_at=1005)
    assert run.attempt_of(task).attempt.id == "a0"
    assert run.attempt_of(dataclasses.replace(task, started_at=1050)) is None
