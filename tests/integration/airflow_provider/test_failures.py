"""The verdict in a running Airflow's logs, alerts and retries."""

import pytest

pytestmark = pytest.mark.xdist_group("airflow")
CAUSES = {"disk": "disk_full", "capacity": "capacity", "mute": "unknown", "slow": "timeout"}
CAUSES |= {"bug": "user_code", "diverged": "numerical"}


@pytest.fixture(scope="module")
def failed(airflow):
    return airflow.trigger("failures").wait()


def test_the_verdict_is_in_each_tasks_log_and_in_what_alerts_say(airflow, failed):
    alerts = {name: (airflow.user.folder / f"alert-{name}").read_text() for name in CAUSES}
    for name, cause in CAUSES.items():
        assert any(line.startswith(f"mldiag: verdict: {cause} [") for line in failed.log(name)), name
        assert f"mldiag verdict: {cause} [" in alerts[name]
    assert alerts["disk"].startswith("AirflowException: Bash command failed.")
    assert alerts["bug"].startswith("KeyError: 'absent'\n")
    assert alerts["slow"].startswith("AirflowTaskTimeout: ")


def test_only_transient_failures_are_retried_and_capacity_waits(failed):
    tries = {name: instance["try_number"] for (name, _), instance in failed.instances().items()}
    assert tries == {"disk": 1, "slow": 1, "bug": 1, "diverged": 1, "capacity": 2, "mute": 2}
    first, second = failed.run("capacity").attempts
    assert second.started_at - first.ended_at >= 8


def test_the_examples_verdict_names_its_first_cause(airflow):
    dag_run = airflow.trigger("mldiag_failure_example").wait()
    log = "\n".join(dag_run.log("diverge"))
    assert "FileNotFoundError" in log and "mldiag: verdict: numerical" in log
    assert dag_run.instances()["diverge", -1]["try_number"] == 1
