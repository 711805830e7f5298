"""Examples, secrets, deaths and the way from a task to its viewers, under a running Airflow."""

import socket
from pathlib import Path

import httpx
import pytest

import mldiag
from tests.integration.airflow_provider.conftest import LATE_SECRET, PASSWORD
from tests.support.browser import wait_for_curve, wait_for_trace
from tests.support.traces import events, executions
from tests.support.user import ROOT

pytestmark = pytest.mark.xdist_group("airflow")
NAMES = {"Diagnostics", "TensorBoard", "Profiles"}


def trained_with_jax(runs):
    assert [executions(run.profiles[0].path, "train_step") for run in runs] == [11, 11]


def followed_its_plan(runs):
    found = {run.name: (run.info().profile, executions(run.profiles[0].path, "train_step")) for run in runs}
    assert found == {f"mldiag_plan_example.train_{size}": ("100-110", 11) for size in ("slow", "fast")}


def trained_with_torch_alone(runs):
    (run,) = runs
    assert "mldiag" not in (ROOT / "dags/training/train_torch.py").read_text()
    assert sum("AdamW.step" in name for name, _ in events(run.profiles[0].path)) == 11
    assert list(Path(run.tensorboard_dir).glob("*/detected/*tfevents*"))
    assert run.series("val_loss").steps == [99, 199, 299]
    assert run.config == {"steps": 300, "batch_size": 1024, "lr": 0.005}
    assert run.found.endswith("optimizer updates; loss from printed lines; config from argparse")


def gated(runs):
    assert [run.task.task for run in runs] == ["train"]  # the gate has no run of its own


FURTHER_CHECKS = {
    "gate_dag.py": gated,
    "train_dag.py": trained_with_jax,
    "plan_dag.py": followed_its_plan,
    "torch_dag.py": trained_with_torch_alone,
}


_TESTED_ELSEWHERE = ("failure_dag.py", "pipeline_dag.py")  # in test_failures.py and test_demo.py
EXAMPLES = sorted(path for path in (ROOT / "dags").glob("*.py") if path.name not in _TESTED_ELSEWHERE)
SLOW_EXAMPLE = ROOT / "dags/slow_dag.py"


@pytest.fixture(scope="module")
def examples(airflow):
    """Start all the examples at once, so that one's tasks run while the scheduler gets to another's."""
    dag_ids = {dag["relative_fileloc"]: dag["dag_id"] for dag in airflow.api("dags")["dags"]}
    started = {path: airflow.trigger(dag_ids[path.name]) for path in EXAMPLES}
    return {path: dag_run.wait() for path, dag_run in started.items()}


def test_the_slow_example_names_its_function(examples):
    dag_run = examples[SLOW_EXAMPLE]
    (run,) = dag_run.runs("train_slowly")
    first = mldiag.explain(run).findings[0]
    assert (run.state, first.where.function) == ("succeeded", "normalize")


@pytest.mark.parametrize("path", sorted({*EXAMPLES} - {SLOW_EXAMPLE}), ids=lambda path: path.name)
def test_every_example_dag_trains_and_is_profiled(examples, path):
    dag_run = examples[path]
    assert {instance["state"] for instance in dag_run.instances().values()} == {"success"}
    runs = [run for task_id, _ in dag_run.instances() for run in dag_run.runs(task_id)]
    assert runs
    for run in runs:
        loss, (profile,) = run.series("loss"), run.profiles
        assert loss.steps == list(range(1000 if path.name == "gate_dag.py" else 300))
        assert loss.values[-1] < loss.values[0] / 5
        assert (profile.state, profile.first_step, profile.last_step) == ("done", 100, 110)
    FURTHER_CHECKS[path.name](runs)


def test_what_airflow_masks_is_masked_in_the_store(airflow):
    dag_run = airflow.trigger("secrets").wait()
    for task_id in ("templated", "fetched"):
        assert "the word is ***" in [line.text for line in dag_run.run(task_id).logs()]
    assert dag_run.run("templated").config == {"note": "***"}
    assert dag_run.run("fetched").attempts[0].error == "ValueError: ***"
    stored = airflow.user.stored_bytes()
    assert (PASSWORD.encode() in stored, LATE_SECRET.encode() in stored) == (False, False)


def test_links_resolve_for_a_task_that_was_killed_or_never_started(airflow):
    dag_run = airflow.trigger("deaths").wait()
    killed = dag_run.run("killed")
    assert (killed.state, killed.series("loss").values) == ("failed", [1])
    assert dag_run.instances()["before_start", -1]["state"] == "failed"
    assert not (airflow.user.folder / "started").exists()
    for task_id in ("killed", "before_start"):
        links = dag_run.links(task_id)
        assert set(links) == NAMES
        assert httpx.get(links["Diagnostics"], trust_env=False).status_code == 200


def test_marking_a_running_task_failed_cancels_its_run(airflow):
    dag_run = airflow.trigger("stopped")
    for task_id in ("function", "command"):
        dag_run.run(task_id, until=lambda run: run.state == "running")
        airflow.api(f"{dag_run.path}/taskInstances/{task_id}", "PATCH", {"new_state": "failed"})
    assert [dag_run.run(task_id).state for task_id in ("function", "command")] == ["cancelled"] * 2


def test_from_a_running_tasks_page_to_a_loss_curve_and_a_trace(airflow):
    dag_run = airflow.trigger("live", mldiag_profile="100-110")  # it beats the task's own profile
    dag_run.run("train", until=lambda run: run.step == 299 and run.profiles[0].state == "done")
    with airflow.page("admin") as page:
        page.goto(f"{airflow.url}/dags/live/runs/{dag_run.id}/tasks/train/details")

        def click(name):
            with page.context.expect_page() as opened:
                page.locator("[target=_blank]").get_by_text(name, exact=True).click()  # not the tab
            return opened.value

        click("Diagnostics").get_by_text("live.train").first.wait_for()
        ((step, loss),) = wait_for_curve(click("TensorBoard"), "loss", reaching=250).values()
        events = wait_for_trace(click("Profiles"))
        page.screenshot(path=airflow.user.folder / "task.png")
    assert (step, loss) == (299, pytest.approx(dag_run.runs("train")[0].last_metrics["loss"], abs=1e-3))
    assert {"train 100", "train 110"} <= events
    assert dag_run.instances()["train", -1]["state"] == "running"
    (airflow.user.folder / "open").touch()
    assert dag_run.wait().run("train").state == "succeeded"


def test_waiting_for_a_store_that_hangs_does_not_time_a_finished_task_out(airflow):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dag_run = airflow.trigger(
            "hung_store", store=f"ftp://127.0.0.1:{silent.getsockname()[1]}/runs"
        ).wait()
    assert [dag_run.xcoms(task_id).get("return_value") for task_id in ("command", "function")] == [
        "result"
    ] * 2
