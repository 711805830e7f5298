"""The verdict in a running Airflow's logs, alerts and retries."""

import pickle
import subprocess
from datetime import timedelta
from types import SimpleNamespace

import pytest

from mldiag.model.causes import CAUSE, verdict_of

pytestmark = pytest.mark.xdist_group("airflow")
CAUSES = {"disk": "disk_full", "capacity": "capacity", "mute": "unknown", "slow": "timeout"}
CAUSES |= {"bug": "user_code", "diverged": "numerical"}


@pytest.fixture(scope="module")
def failed(airflow):
    return airflow.trigger("failures").wait()


def test_the_verdict_is_in_each_tasks_log_and_in_what_alerts_say(airflow, failed):
    said = {name: (airflow.user.folder / f"alert-{name}").read_text() for name in CAUSES}
    for name, cause in CAUSES.items():
        assert any(line.startswith(f"mldiag: verdict: {cause} [") for line in failed.log(name)), name
        assert f"mldiag verdict: {cause} [" in said[name]
    assert said["disk"].startswith("AirflowException: Bash command failed.")
    assert said["bug"].startswith("KeyError: 'absent'\n")
    assert said["slow"].startswith("AirflowTaskTimeout: ")


def test_only_what_can_pass_is_retried_and_capacity_waits(failed):
    tries = {name: instance["try_number"] for (name, _), instance in failed.instances().items()}
    assert tries == {"disk": 1, "slow": 1, "bug": 1, "diverged": 1, "capacity": 2, "mute": 2}
    first, second = failed.run("capacity").attempts
    assert second.started_at - first.ended_at >= 8


def test_the_example_is_blamed_on_its_first_cause(airflow):
    dag_run = airflow.trigger("mldiag_failure_example").wait()
    log = "\n".join(dag_run.log("diverge"))
    assert "FileNotFoundError" in log and "mldiag: verdict: numerical" in log
    assert dag_run.instances()["diverge", -1]["try_number"] == 1


@pytest.mark.parametrize(
    ("cause", "try_number", "max_tries", "decision"),
    [
        ("preempted", 1, 9, ("retry", None)),
        ("service_unavailable", 1, 9, ("retry", None)),
        ("unknown", 1, 9, ("default", None)),
        ("host_oom", 1, 9, ("fail", None)),
        ("capacity", 3, 9, ("retry", timedelta(minutes=40))),
        ("capacity", 9, 9, ("retry", timedelta(hours=4))),
        ("capacity", 11, 19, ("retry", timedelta(minutes=10))),  # the first try after a clearing
    ],
)
def test_the_policys_decisions(cause, try_number, max_tries, decision):
    from airflow_provider_mldiag.failures import with_verdict
    from airflow_provider_mldiag.retries import RetryByCause

    error = with_verdict(RuntimeError("x"), verdict_of(cause, [], CAUSE))
    context = {"task": SimpleNamespace(retries=9, retry_delay=timedelta(minutes=5))}
    found = RetryByCause().evaluate(error, try_number, max_tries, context)
    assert (found.action.value, found.retry_delay) == decision


@pytest.mark.parametrize(
    "error",
    [
        ValueError("x"),
        KeyError("x"),
        MemoryError(),
        OSError(28, "full", "a.pt"),
        subprocess.CalledProcessError(3, "ls"),
    ],
    ids=repr,
)
def test_an_exception_keeps_its_kind_text_and_fields(error):
    from airflow_provider_mldiag.failures import with_verdict

    kind, text, fields = type(error), str(error), ("errno", "filename", "returncode")
    told = with_verdict(error, verdict_of("disk_full", ["the line"], CAUSE))
    assert isinstance(told, kind) and type(told).__name__ == kind.__name__
    assert str(told).startswith(text) and "disk_full [Resources exhausted]" in str(told)
    assert [getattr(told, name, None) for name in fields] == [getattr(error, name, None) for name in fields]
    assert type(pickle.loads(pickle.dumps(told))) is kind
