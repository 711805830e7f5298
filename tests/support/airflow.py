"""Drives a running Airflow 3 through its API."""

import contextlib
import time
from urllib.parse import quote

import httpx

from tests.support.browser import open_page
from tests.support.user import wait_for

LOGIN_PASSWORD = "for-these-tests"


class AirflowApi:
    """A client of a running Airflow. A subclass starts the servers, and sets ``user`` and ``url``."""

    def sign_in(self):
        self._client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        token = wait_for(lambda: self.token("admin"), 180, "Airflow's API server")
        self._client.headers["Authorization"] = f"Bearer {token}"

    def token(self, name, url=None):
        """Return a user's token, or None while the server is starting."""
        login = {"username": name, "password": LOGIN_PASSWORD}
        try:
            return self._client.post(f"{url or self.url}/auth/token", json=login).json()["access_token"]
        except httpx.TransportError:
            return None

    def client(self, name, url=None):
        """Return a client of the mounted console with a user's cookie, or an anonymous one for no name."""
        cookies = {"_token": self.token(name, url)} if name else {}
        return httpx.Client(
            base_url=f"{url or self.url}/mldiag", cookies=cookies, timeout=120, trust_env=False
        )

    @contextlib.contextmanager
    def page(self, name, url=None, **options):
        with open_page(**options) as page:
            cookie = {"name": "_token", "value": self.token(name, url), "url": f"{url or self.url}/"}
            page.context.add_cookies([cookie])
            yield page

    def api(self, path, method="GET", body=None, **query):
        response = self._client.request(method, f"/api/v2/{path}", json=body, params=query)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def trigger(self, dag_id, run_after=None, run_id=None, **conf):
        wanted = {"logical_date": None, "conf": conf, **({"run_after": run_after} if run_after else {})}
        created = self.api(f"dags/{dag_id}/dagRuns", "POST", {**wanted, "dag_run_id": run_id})
        return DagRun(self, dag_id, created["dag_run_id"])


class DagRun:
    """A DAG run that a test has triggered, and the mldiag runs of its tasks."""

    def __init__(self, airflow, dag_id, run_id):
        self.dag_id, self.id, self.path = dag_id, run_id, f"dags/{dag_id}/dagRuns/{quote(run_id)}"
        self._api, self._user = airflow.api, airflow.user

    def wait(self):
        def ended():
            # Each request takes CPU time from the tasks.
            return self._api(self.path)["state"] in ("success", "failed") or time.sleep(1)

        wait_for(ended, 400, f"the end of {self.dag_id}")
        return self

    def instances(self):
        found = self._api(f"{self.path}/taskInstances", limit=100)["task_instances"]
        return {(instance["task_id"], instance["map_index"]): instance for instance in found}

    def xcoms(self, task_id, map_index=-1, wanted=lambda key: True):
        path = f"{self.path}/taskInstances/{task_id}/xcomEntries"
        keys = [entry["key"] for entry in self._api(path, map_index=map_index)["xcom_entries"]]
        return {key: self._api(f"{path}/{key}", map_index=map_index)["value"] for key in keys if wanted(key)}

    def results(self):
        """Return each task instance's state, try number and XComs, without those that mldiag adds."""

        def is_own(name):
            return not name.startswith("mldiag_")

        return {
            key: (instance["state"], instance["try_number"], self.xcoms(*key, is_own))
            for key, instance in self.instances().items()
        }

    def links(self, task_id, **query):
        found = self._api(f"{self.path}/taskInstances/{task_id}/links", **query)["extra_links"]
        return {name: url for name, url in found.items() if url}

    def log(self, task_id, try_number=1):
        lines = self._api(f"{self.path}/taskInstances/{task_id}/logs/{try_number}")["content"]
        return [line["event"] for line in lines]

    def runs(self, task_id):
        of_tasks = [run for run in self._user.runs() if run.task]
        found = [run for run in of_tasks if (run.task.pipeline, run.task.task) == (self.dag_id, task_id)]
        return sorted((run for run in found if run.task.pipeline_run == self.id), key=lambda run: run.name)

    def run(self, task_id, until=lambda run: run.state != "running"):
        def reached():
            return next((run for run in self.runs(task_id) if until(run)), None) or time.sleep(0.3)

        return wait_for(reached, 180, f"the run of {task_id}")
