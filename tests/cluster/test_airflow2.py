"""Airflow 2.11, in an environment of its own, with the console standing alone."""

import contextlib
import shutil
from pathlib import Path

import httpx
import psycopg
import pytest

import mldiag
from mldiag.analysis.diagnosis.stored import attempt_verdict
from mldiag.viewers.ports import free_port
from tests.support.airflow import DagRun
from tests.support.console import curve, get, open_viewer, start_console
from tests.support.instance_records import end_instances
from tests.support.servers import serve
from tests.support.user import ROOT, User, wait_for

pytestmark = pytest.mark.xdist_group("others")
AIRFLOW = ROOT / ".venv-airflow2/bin/airflow"


class Airflow2:
    def __init__(self, user, database, kubernetes, google):
        self.user, self.database, port = user, database, free_port()
        self.url = f"http://127.0.0.1:{port}"
        kubernetes.apply(ROOT / "deploy/pod-launcher.yaml", kubernetes.namespace("old"))
        kubeconfig = kubernetes.config(kubernetes.token("old", "airflow-worker"), "old", "old")
        self.console_url = start_console(user)
        options = {
            "CORE__EXECUTOR": "LocalExecutor",
            "CORE__PARALLELISM": 4,
            "CORE__LOAD_EXAMPLES": "false",
            "CORE__DAGS_FOLDER": shutil.copytree(
                Path(__file__).parent / "dags_airflow2", user.folder / "dags"
            ),
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "CORE__DAGBAG_IMPORT_TIMEOUT": 180,
            "CORE__DAG_FILE_PROCESSOR_TIMEOUT": 180,
            "DATABASE__SQL_ALCHEMY_CONN": database,
            "API__AUTH_BACKENDS": "airflow.api.auth.backend.basic_auth,airflow.api.auth.backend.session",
            "WEBSERVER__BASE_URL": self.url,
            # Its monitor can take a helper process of the starting gunicorn for a worker that then died. It
            # asks for another too early to be heard, and shuts the server down when none comes in time.
            "WEBSERVER__WORKER_REFRESH_BATCH_SIZE": 0,
            "WEBSERVER__WEB_SERVER_MASTER_TIMEOUT": 0,
            "SCHEDULER__JOB_HEARTBEAT_SEC": 2,
            "MLDIAG__CONSOLE_URL": self.console_url,
            "MLDIAG__POLICY": "by_policy",
        }
        user.env |= {f"AIRFLOW__{name}": str(value) for name, value in options.items()}
        user.env |= {
            **google.variables,
            "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": "google-cloud-platform://",
            "AIRFLOW_HOME": str(user.folder / "airflow"),
            "AIRFLOW_CONN_KUBERNETES_DEFAULT": "kubernetes://",
            "KUBECONFIG": str(kubeconfig),
            "PATH": f"{AIRFLOW.parent}:{user.env['PATH']}",
        }
        user.call([AIRFLOW, "db", "migrate"], timeout=400)
        login = [
            "-u",
            "admin",
            "-p",
            "admin",
            "-r",
            "Admin",
            "-f",
            "A",
            "-l",
            "B",
            "-e",
            "admin@example.test",
        ]
        user.call([AIRFLOW, "users", "create", *login])
        for name in ("scheduler", "triggerer"):
            serve(user, name, AIRFLOW, name, "--skip-serve-logs")
        serve(user, "webserver", AIRFLOW, "webserver", "-H", "127.0.0.1", "-p", port, "-w", "1", port=port)
        self._client = httpx.Client(base_url=self.url, auth=("admin", "admin"), timeout=120, trust_env=False)
        wait_for(lambda: self.api("dags")["total_entries"] == 7, 180, "the DAGs")

    def api(self, path, method="GET", body=None, **query):
        response = self._client.request(method, f"/api/v1/{path}", json=body, params=query)
        assert response.is_success, response.text
        return response.json()

    def trigger(self, dag_id, **conf):
        return DagRun(self, dag_id, self.api(f"dags/{dag_id}/dagRuns", "POST", {"conf": conf})["dag_run_id"])

    def results(self, dag_run):
        with psycopg.connect(self.database) as database:
            query = "SELECT task_id, map_index, value FROM xcom WHERE dag_id = %s AND key = 'return_value'"
            values = {
                (name, index): value for name, index, value in database.execute(query, [dag_run.dag_id])
            }
        return {
            key: (ti["state"], ti["try_number"], values.get(key)) for key, ti in dag_run.instances().items()
        }

    def links(self, dag_run, task_id, **query):
        return self.api(f"{dag_run.path}/taskInstances/{task_id}/links", **query)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, postgres, kubernetes, node, google):
    with User(tmp_path_factory.mktemp("airflow2")) as user, contextlib.ExitStack() as undo:
        undo.callback(end_instances, user.folder)
        yield Airflow2(user, postgres.database(), kubernetes, google)


@pytest.fixture(scope="module")
def dag_runs(airflow, node):
    node.when_ready |= dict.fromkeys(("killed_false", "killed_true"), lambda each: each.run_out_of_memory())
    started = {
        dag_id: airflow.trigger(dag_id) for dag_id in ("vertex", "pods", "wrapped", "by_policy", "plain")
    }
    return {dag_id: dag_run.wait() for dag_id, dag_run in started.items()}


@pytest.mark.parametrize("dag_id", ["wrapped", "by_policy"])
def test_tasks_end_as_with_airflows_own_operators_and_each_has_its_run(airflow, dag_runs, dag_id):
    dag_run, states = dag_runs[dag_id], {"success": "succeeded", "failed": "failed", "skipped": "skipped"}
    found = airflow.results(dag_run)
    assert found.items() <= airflow.results(dag_runs["plain"]).items()
    assert (found["retries", -1], found["doubled", 0]) == (("success", 2, b"2"), ("success", 1, b"6"))
    for (task_id, index), (state, _, _) in found.items():
        assert (task_id, dag_run.runs(task_id)[max(0, index)].state) == (task_id, states[state])
    for task_id, cause in (("retries", "host_oom"), ("slow", "timeout")):
        run = dag_run.run(task_id)
        assert attempt_verdict(run, run.attempt(1)).cause == cause
    assert "through print" in "".join(line.text for line in dag_run.run("retries").logs())


@pytest.mark.parametrize("dag_id", ["wrapped", "by_policy"])
def test_links_lead_to_the_console_and_back_and_other_tasks_have_none(airflow, dag_runs, dag_id):
    dag_run = dag_runs[dag_id]
    run, links = dag_run.run("retries"), airflow.links(dag_run, "retries")
    assert links["Diagnostics"] == f"{airflow.console_url}/runs/{run.id}?try=2"
    assert dag_run.runs("mapped")[1].id in airflow.links(dag_run, "mapped", map_index=1)["Profiles"]
    assert {0: 2} in curve(open_viewer(links["TensorBoard"])).values()
    assert run.id in get(links["Pipeline run"]).text
    assert run.info().task_url.startswith(f"{airflow.url}/dags/{dag_id}/grid?dag_run_id=manual__")
    assert (airflow.links(dag_runs["plain"], "retries"), dag_runs["plain"].runs("retries")) == ({}, [])


def test_the_oldest_kubernetes_provider_gives_a_verdict_too(dag_runs):
    runs = [dag_runs["pods"].run(task_id) for task_id in ("killed_false", "killed_true")]
    assert [(len(run.attempts), len(run.writers())) for run in runs] == [(1, 2)] * 2
    assert [attempt_verdict(run, run.attempt()).cause for run in runs] == ["host_oom"] * 2


def test_a_vertex_job_is_cancelled_when_its_deferred_task_times_out(dag_runs, google, monkeypatch):
    for name, value in google.variables.items():
        monkeypatch.setenv(name, value)
    (run,) = mldiag.open_store("gs://tests/old").runs()
    assert [job["state"] for job in google.jobs.of_run(run.id)] == ["JOB_STATE_CANCELLED"]
    assert (run.state, attempt_verdict(run, run.attempt()).cause) == ("failed", "capacity")
    assert dag_runs["vertex"].instances()["waits", -1]["state"] == "failed"


def test_marking_a_running_task_failed_cancels_its_run(airflow, dag_runs):
    dag_run = airflow.trigger("stopped")
    for task_id in ("function", "command"):
        dag_run.run(task_id, until=lambda run: run.state == "running")
        airflow.api(
            f"{dag_run.path}/taskInstances/{task_id}", "PATCH", {"new_state": "failed", "dry_run": False}
        )
    assert [dag_run.run(task_id).state for task_id in ("function", "command")] == ["cancelled"] * 2


def test_the_gate_passes_the_first_run_and_fails_a_slower_one_without_a_retry(airflow):
    first, second = (airflow.trigger("gated", seconds=seconds).wait() for seconds in (2, 2.5))
    gates = [dag_run.instances()["gate", -1] for dag_run in (first, second)]
    assert [(gate["state"], gate["try_number"]) for gate in gates] == [("success", 1), ("failed", 1)]
    assert "step time +25%" in get(airflow.links(second, "gate")["Comparison"]).text
