"""Helpers for the tests that use the console inside the frame of Airflow's UI."""

import uuid
from urllib.parse import quote

WIDE = {"viewport": {"width": 2200, "height": 1000}}  # so that all of Airflow's tabs fit


def odd_id():
    """Returns a new DAG run id with the characters that an address must escape."""
    return f"a+b: c&d={uuid.uuid4().hex[:6]}"


def dag_run_page(airflow, dag_run):
    return f"{airflow.url}/dags/{dag_run.dag_id}/runs/{quote(dag_run.id, safe='')}"


def open_tab(page, airflow, dag_run, task=None):
    """Opens the Diagnostics tab of a DAG run or of its task, such as ``fold/mapped/1``. Returns the frame."""
    tab = f"tasks/{task}/plugin/mldiag-run" if task else "plugin/mldiag-dag-run"
    page.goto(f"{dag_run_page(airflow, dag_run)}/{tab}")
    return page.frame_locator("iframe")


def clear(airflow, dag_run, task_id):
    wanted = {"dry_run": False, "only_failed": False, "dag_run_id": dag_run.id, "task_ids": [task_id]}
    airflow.api(f"dags/{dag_run.dag_id}/clearTaskInstances", "POST", wanted)
