"""A day's work inside Airflow's frame, by rita, who may read the DAG, and by eve, who may edit it."""

import csv
import re

import pytest
from playwright.sync_api import expect

from mldiag.model.identity import Task
from tests.support.airflow_tabs import WIDE, odd_id, open_tab
from tests.support.stored import Writer

pytestmark = pytest.mark.xdist_group("airflow")


@pytest.fixture(scope="module")
def running(airflow):
    """A DAG run in which one task fails, and two train until the file of the DAG run's name exists."""
    dag_run = airflow.trigger("nightly", run_id=odd_id())
    yield dag_run
    (airflow.user.folder / dag_run.id).touch()


@pytest.fixture
def ended(airflow, running):
    (airflow.user.folder / running.id).touch()
    return running.wait()


def test_the_dag_runs_tab_says_what_needs_attention_and_an_editor_profiles_it(airflow, running):
    with airflow.page("rita", **WIDE) as page:
        frame = open_tab(page, airflow, running)
        expect(frame.locator("h1")).to_have_text(f"nightly {running.id}")
        expect(frame.locator("#attention")).to_contain_text("broken failed. The accelerator ran out")
        expect(frame.locator("#attention")).to_contain_text("evaluate did not run")
        expect(frame.get_by_role("button", name="Profile 2 running")).to_be_disabled()

        frame.get_by_role("link", name=re.compile("^Why")).click()
        frame.locator("#verdict").get_by_role("link", name="CUDA out of memory").click()
        expect(frame.locator(".tabs [aria-current]")).to_have_text("Logs")
        expect(frame.get_by_text("torch.OutOfMemoryError").first).to_be_in_viewport()

    with airflow.page("eve", **WIDE) as page:
        frame = open_tab(page, airflow, running)
        expect(frame.locator('[data-task^="fit"] rect.training')).to_have_count(2)
        frame.get_by_role("button", name="Profile 2 running").click()
        expect(frame.locator('[data-task^="fit"] .profiles')).to_have_text(["1", "1"])
        frame.get_by_role("link", name="View TensorBoard").click()
        expect(frame.locator("runs-selector")).to_contain_text("lr=0.01", timeout=240_000)


def test_the_dags_tab_leads_to_a_dag_run_and_the_page_of_all_pipelines_has_only_hers(airflow, ended):
    Writer(airflow.user.store, task=Task("airflow", "1.10", "speech", "unseen", "train")).end()
    with airflow.page("rita", **WIDE) as page:
        page.goto(f"{airflow.url}/dags/nightly")
        page.get_by_role("link", name="Diagnostics", exact=True).click()
        frame = page.frame_locator("iframe")
        expect(frame.locator(".nights")).to_contain_text("broken failed")
        frame.get_by_role("link", name="Latest pipeline run").click()
        expect(frame.locator("h1")).to_have_text(f"nightly {ended.id}")

        page.goto(f"{airflow.url}/plugin/mldiag")
        frame.get_by_role("navigation", name="Console").get_by_role("link", name="Pipelines").click()
        expect(frame.locator("#pipelines")).to_contain_text("nightly")
        expect(frame.locator("main")).not_to_contain_text("speech")


def test_a_mapped_tasks_sweep_is_labelled_searched_and_downloaded(airflow, ended):
    assert [run.tags for run in ended.runs("fit")] == [["nightly", "sweep"]] * 2
    with airflow.page("rita", **WIDE) as page:
        frame = open_tab(page, airflow, ended, "fit/mapped/0")
        frame.get_by_role("link", name="All map indexes").click()
        expect(frame.locator("tr.run")).to_have_count(2)
        frame.get_by_label("Search runs").fill("lr=0.01")
        expect(frame.locator("tr.run")).to_have_text([re.compile(r"fit\[1\].*lr=0.01")])
        frame.locator(".heading").get_by_role("button", name="Export").click()
        with page.expect_download() as download:
            frame.get_by_role("link", name="Download").click()
        with open(download.value.path(), encoding="utf-8-sig") as file:
            assert [row["run_name"] for row in csv.DictReader(file)] == ["nightly.fit[1]"]


def test_only_an_editor_of_the_dag_renames_tags_deletes_and_restores(airflow, ended):
    run = ended.run("broken")
    with airflow.client("rita") as rita:
        assert rita.patch(f"/api/v1/runs/{run.id}", json={"name": "mine"}).status_code == 403
        assert rita.post("/api/v1/run-edits", json={"runs": [run.id], "deleted": True}).status_code == 403
    with airflow.page("eve", **WIDE) as page:
        frame = open_tab(page, airflow, ended, "broken")
        frame.get_by_role("button", name="Rename").click()
        frame.get_by_label("Name", exact=True).fill("too large")
        page.keyboard.press("Enter")
        expect(frame.locator("h1")).to_have_text("too large")
        frame.get_by_role("button", name="Add a tag").click()
        frame.get_by_label("Tags, with commas").fill("memory")
        page.keyboard.press("Enter")
        expect(frame.locator("#run-tags a")).to_have_text(["memory"])
        frame.locator("#more summary").click()
        frame.get_by_role("button", name="Delete…").click()
        frame.locator("#delete-run-confirm").click()
        expect(frame.locator("#run-deleted")).to_contain_text("eve deleted it")
        assert ended.runs("broken") == []
        with airflow.client("rita") as rita:
            shown = rita.get(f"/runs/{run.id}").text
            assert (
                "This run is deleted" in shown and 'id="restore"' not in shown and 'id="rename"' not in shown
            )
        frame.get_by_role("button", name="Restore").click()
        expect(frame.locator("#run-deleted")).to_be_hidden()
    assert [(each.name, each.tags) for each in ended.runs("broken")] == [("too large", ["memory"])]
