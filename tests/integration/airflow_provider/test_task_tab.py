"""The Diagnostics tab of a task instance shows what Airflow has selected, and says why a run is missing."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from mldiag.model.identity import Task
from tests.support.airflow_tabs import WIDE, clear, dag_run_page, odd_id, open_tab

pytestmark = pytest.mark.xdist_group("airflow")


@pytest.fixture(scope="module")
def tuning(airflow):
    dag_runs = [airflow.trigger("tuning", run_id=odd_id()) for _ in range(2)]
    return [each.wait() for each in dag_runs]


@pytest.fixture
def set_slots(airflow):
    """Sets the slots of the pool that the task of the DAG "pooled" needs."""
    airflow.api("pools", "POST", {"name": "held", "slots": 1})
    pool = {"pool": "held", "include_deferred": False}
    yield lambda slots: airflow.api("pools/held", "PATCH", {**pool, "slots": slots})
    airflow.api("pools/held", "DELETE")


def expect_run(frame, run):
    expect(frame.locator("#heading")).to_have_attribute("data-run", run.id)
    expect(frame.locator("#heading")).to_be_visible()


def test_back_and_forward_keep_the_frame_on_the_selected_task(airflow, tuning):
    first, second = tuning
    with airflow.page("rita", **WIDE) as page:
        with page.expect_request_finished(lambda request: request.url.endswith("airflow-tabs.js")):
            frame = open_tab(page, airflow, first, "flaky")
        expect_run(frame, first.run("flaky"))
        frame.get_by_role("link", name="Goodput", exact=True).click()
        expect(frame.locator(".tabs [aria-current]")).to_have_text("Goodput")
        page.get_by_test_id(f"grid-{second.id}-flaky").click()  # Airflow replaces its address here
        expect_run(frame, second.run("flaky"))
        page.get_by_role("button", name="Switch Dag Run").click()  # and adds to the history here
        page.get_by_role("option").filter(has_text=first.id).click()
        expect_run(frame, first.run("flaky"))

        for move, selected in (("back", second), ("forward", first), ("back", second)):
            page.evaluate(f"history.{move}()")
            page.wait_for_url(re.compile(selected.id[-6:]))
            expect_run(frame, selected.run("flaky"))

        # The step before the user's click in the frame holds a page of the first DAG run.
        with page.expect_request(re.compile(f"/mldiag/task.*{second.id[-6:]}")):
            page.evaluate("history.back()")
        expect_run(frame, second.run("flaky"))


def test_a_map_index_has_its_label(airflow, tuning):
    dag_run = tuning[0]
    assert [run.name for run in dag_run.runs("trial")] == [
        "tuning.trial[rate 0.01]",
        "tuning.trial[rate 0.1]",
    ]
    with airflow.page("rita", **WIDE) as page:
        frame = open_tab(page, airflow, dag_run, "trial/mapped/1")
        expect(frame.locator("h1")).to_have_text("tuning.trial[rate 0.01]")
        expect(frame.get_by_role("navigation", name="Console").get_by_role("link")).to_have_count(0)
        # This template needs what the task sets, so only Airflow's database has the label.
        open_tab(page, airflow, dag_run, "named_late/mapped/0")
        expect(frame.locator("#map-label")).to_have_text("Lisbon")


def test_the_tab_opens_the_selected_try_and_shows_airflows_time_zone(airflow, tuning):
    run = tuning[0].run("flaky")
    with airflow.page("rita", **WIDE, locale="en-GB", timezone_id="America/Lima") as page:
        page.goto(f"{dag_run_page(airflow, tuning[0])}/tasks/flaky")
        page.get_by_test_id("log-attempt-select-button-1").click()
        page.wait_for_url(re.compile("try_number=1"))
        page.get_by_role("link", name="Diagnostics", exact=True).click()
        frame = page.frame_locator("iframe")
        expect(frame.locator("#heading")).to_have_attribute("data-attempt", run.attempts[0].id)

        def started_in(zone):
            return datetime.fromtimestamp(run.started_at, ZoneInfo(zone)).strftime("%H:%M:%S")

        expect(frame.locator("time").filter(has_text=started_in("America/Lima")).first).to_be_visible()
        page.evaluate("""localStorage.setItem("timezone", '"Asia/Kolkata"')""")  # as Airflow's dialog does
        expect(frame.locator("time").filter(has_text=started_in("Asia/Kolkata")).first).to_be_visible()


def test_an_open_tab_follows_a_clear_and_tells_a_deleted_dag_runs_tries_apart(airflow, set_slots):
    dag_run = airflow.trigger("pooled", run_id=odd_id()).wait()
    with airflow.page("rita", **WIDE) as page:
        with page.expect_response(re.compile("/task-state")):
            frame = open_tab(page, airflow, dag_run, "train")
        expect(frame.locator("#ending")).to_contain_text("succeeded")
        set_slots(0)
        clear(airflow, dag_run, "train")
        expect(frame.locator("h1")).to_have_text("Try 2 is queued")
        frame.get_by_role("link", name="Try 1: succeeded").click()
        expect(frame.locator("#task-note")).to_contain_text(
            "Try 2 is queued. This page shows an earlier try."
        )
        frame.get_by_role("link", name="Show the current try").click()
        expect(frame.locator("h1")).to_have_text("Try 2 is queued")
        set_slots(1)
        expect(frame.locator("#attempts [aria-current]")).to_have_text("Try 2 succeeded")

        dag_run.wait()
        set_slots(0)
        airflow.api(dag_run.path, "DELETE")
        airflow.trigger("pooled", run_id=dag_run.id)
        open_tab(page, airflow, dag_run, "train")
        expect(frame.locator("h1")).to_have_text("Waiting for the run to start")
        address = f"/runs/{dag_run.run('train').id}"
        with airflow.client("rita") as client:
            assert "Waiting for the run to start" in client.get(f"{address}?try=1").text
            set_slots(1)
            titles = ["Try 1 of an earlier DAG run", "Try 2 of an earlier DAG run", "Try 1"]
            expect(frame.locator("#attempts a")).to_have_text([f"{title} succeeded" for title in titles])
            dag_run.wait()
            assert "There is no try 2" in client.get(f"{address}?try=2").text
    assert [each.superseded for each in dag_run.run("train").attempts] == [True, True, False]


def test_the_tab_and_the_links_say_why_a_task_ended_without_a_run(airflow):
    no_runs, adopted = (airflow.trigger(name, run_id=odd_id()) for name in ("no_runs", "adopted"))
    no_runs.wait(), adopted.wait()
    airflow.api(f"{no_runs.path}/taskInstances/marked", "PATCH", {"new_state": "success"})
    airflow.user.call(["airflow", "dags", "reserialize"], env={"ADOPTED": "1"})
    cases = [
        (no_runs, "wrong_schedule", "failed before its job began.*soon"),
        (no_runs, "after_failure", "an upstream task failed.*Failed in this DAG run: wrong_schedule"),
        (no_runs, "skipped", "The task was skipped"),
        (no_runs, "marked", "marked as success without running"),
        (adopted, "train", "ran before it had diagnostics"),
    ]
    with airflow.client("rita") as rita, airflow.client("sam") as sam:
        for dag_run, task_id, says in cases:
            run = f"/runs/{Task('airflow', '1.10', dag_run.dag_id, dag_run.id, task_id).run_id}"
            pages = [rita.get(f"{run}{page}") for page in ("", "/tensorboard?try=1", "/profiles?try=1")]
            pages.append(
                rita.get("/task", params={"dag_id": dag_run.dag_id, "run_id": dag_run.id, "task_id": task_id})
            )
            for page in pages:
                assert re.search(says, page.text, re.DOTALL) and "spinner" not in page.text, page.text
            assert dag_run.dag_id not in sam.get(run).text  # who may not read that DAG

    with airflow.page("rita", **WIDE) as page:
        open_tab(page, airflow, no_runs, "wrong_schedule").get_by_role(
            "link", name="Open the task's log"
        ).click()
        expect(page.get_by_text("Wrong profile schedule").first).to_be_visible()
