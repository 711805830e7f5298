"""Tasks that repeat within a DAG run, in a task group's loop."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("airflow")


@pytest.fixture(scope="module")
def dag_runs(airflow):
    return [airflow.trigger("looped").wait() for _ in range(2)]


def regions_of(airflow, dag_run, task_id):
    """Return what names each of a task's instances in Airflow's API, in the order in which they ran."""
    instances = airflow.api(f"{dag_run.path}/taskInstances", task_id=task_id)["task_instances"]
    instances.sort(key=lambda each: each["start_date"])
    return [{name: each[name] for name in ("region_id", "region_index")} for each in instances]


def test_each_iteration_is_a_run_of_its_own(dag_runs):
    trained, folds = (dag_runs[0].runs(f"rounds.{name}") for name in ("train", "fold"))
    assert [(run.name, len(run.attempts), run.last_metrics["step_time"]) for run in trained] == [
        ("looped.rounds.train #1", 1, 1),
        ("looped.rounds.train #2", 1, 2),
    ]
    assert [(run.name, run.last_metrics["fold"]) for run in folds] == [
        ("looped.rounds.fold[0] #1", 10),
        ("looped.rounds.fold[0] #2", 20),
    ]


def test_an_iterations_links_lead_to_its_run_or_are_left_out(airflow, dag_runs):
    dag_run = dag_runs[0]
    links = [dag_run.links("rounds.train", **each) for each in regions_of(airflow, dag_run, "rounds.train")]
    assert [each["Diagnostics"] for each in links] == [
        f"{airflow.console_url}/runs/{run.id}?try=1" for run in dag_run.runs("rounds.train")
    ]
    mapped = regions_of(airflow, dag_run, "rounds.fold")
    assert [dag_run.links("rounds.fold", **each) for each in mapped] == [{}, {}]


def test_a_gate_compares_its_own_iteration_with_the_same_one_of_an_earlier_dag_run(airflow, dag_runs):
    first, second = dag_runs
    path = f"{second.path}/taskInstances/rounds.gate/xcomEntries/mldiag_report"
    gates = regions_of(airflow, second, "rounds.gate")
    reports = [airflow.api(path, **each)["value"] for each in gates]
    assert [
        [(each["run"]["id"], each["base"]["id"], each["verdict"]) for each in report["comparisons"]]
        for report in reports
    ] == [
        [(run.id, baseline.id, "same")]
        for run, baseline in zip(second.runs("rounds.train"), first.runs("rounds.train"), strict=True)
    ]


@pytest.mark.parametrize("task_id", ["rounds.train", "rounds.fold"])
def test_a_run_leads_to_its_iteration_in_airflow_whose_tab_lists_the_iterations(airflow, dag_runs, task_id):
    runs = dag_runs[0].runs(task_id)
    with airflow.page("admin") as page:
        page.set_viewport_size({"width": 2200, "height": 900})  # so that all the tabs fit
        page.goto(f"{airflow.url}/mldiag/runs/{runs[1].id}")
        page.get_by_role("link", name="Open the task").click()
        page.get_by_text(f"mldiag: run {runs[1].id} succeeded").wait_for()  # in Airflow's view of the log
        page.get_by_role("link", name="Diagnostics", exact=True).click()
        listed = page.frame_locator("iframe").locator("tr.run .named a")
        expect(listed).to_have_text([run.name for run in reversed(runs)])
        page.screenshot(path=airflow.user.folder / "iterations.png")
