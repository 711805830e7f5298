"""A pipeline run's page, in a real browser."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import mldiag
from mldiag.console import server
from mldiag.console.app import create_app
from mldiag.model.links import pipeline_run_page
from mldiag.store.formats.records import Event, Info
from tests.support.console import run_try
from tests.support.findings import rank_time
from tests.support.pipeline_runs import PAGE, TONIGHT, VISION, in_airflow, running, trained

LONG = "distill_the_student_model_for_mobile_devices_" + "x" * 80
TRAINS_UNTIL_TOLD = """
import os, time, mldiag
for step in mldiag.steps(range(10**6)):
    mldiag.metrics.record("loss", 1 / (step + 1))
    time.sleep(0.02)
    if os.path.exists("stop"):
        break
"""


@pytest.fixture
def airflow(monkeypatch):
    """The task instances that the console gets, as if Airflow hosted it. Request it before the console."""
    known = []

    def hosted(*given, **_):
        app = create_app(*given)
        app.state.console.orchestrated_tasks = lambda *_: list(known)
        return app

    monkeypatch.setattr(server, "standalone_app", hosted)
    return known


def row(page, name):
    return page.locator(f'[data-task="{name}"]')


def test_each_concern_and_figure_leads_to_its_detail(user, console_url, page):
    trained(user.store, "slow", night=1)
    slow = trained(user.store, "slow", seconds=0.2, rank_times=[rank_time(input=50, forward=50)])
    broken = trained(user.store, "broken", state="failed", after=60)
    odd = trained(user.store, "odd", events=[Event("non_finite_loss", TONIGHT + 9, "loss is nan")])
    page.goto(f"{console_url}/runs/{slow}")
    page.get_by_role("link", name="Pipeline", exact=True).click()
    expect(page.locator("#attention li").first).to_contain_text("broken failed. The accelerator ran out")
    expect(row(page, "slow").locator(".speed")).to_have_text(re.compile(r"20\d ms\s+2\.0x slower"))
    training = [row(page, name).locator("rect.training").bounding_box() for name in ("slow", "broken")]
    assert training[0]["width"] == pytest.approx(2 * training[1]["width"], rel=0.05)
    assert training[0]["x"] + training[0]["width"] < training[1]["x"]
    for link, address, arrived in (
        (page.get_by_role("link", name=re.compile("^Why")), f"{broken}#verdict", "#verdict"),
        (row(page, "odd").get_by_role("link", name="Alert:"), f"{odd}#alerts", "#alerts"),
        (row(page, "slow").get_by_role("link", name="x slower"), f"{slow}/compare", "#bases"),
        (row(page, "slow").get_by_role("link", name="Waits for input"), f"{slow}/speed", ".finding"),
    ):
        link.click()
        expect(page).to_have_url(f"{console_url}/runs/{address}")
        expect(page.locator(arrived).first).to_be_visible()
        page.go_back()
    tensorboard = page.get_by_role("link", name="View TensorBoard")
    expect(tensorboard).to_have_attribute("href", re.compile(r"tensorboard\?pipeline_run_of=\w{16}$"))
    page.get_by_role("link", name="Previous pipeline run").click()
    expect(page.locator("#attention")).to_contain_text("All is well.")
    page.get_by_role("link", name="Next pipeline run").click()
    expect(page).to_have_url(console_url + PAGE)


def test_the_page_follows_a_pipeline_run_from_before_its_start_to_a_clear(user, airflow, console_url, page):
    page.goto(console_url + PAGE)
    expect(page.locator("#tasks")).to_contain_text("No task has recorded a run yet")
    writer = running(user.store, "train", step=7)
    expect(page.locator("#attention")).to_contain_text("All is well so far.")
    page.get_by_role("button", name="Profile 1 running").click()
    expect(page.locator("#requested dd")).to_have_text("Requested a capture of 5 steps.")
    assert [each.state for each in mldiag.open_store().run(writer.run_id).profiles] == ["requested"]
    writer.end(after=30)
    expect(row(page, "train").locator(".ending")).to_have_text("succeeded")
    expect(page.locator("#profile")).to_have_count(0)
    airflow.append(in_airflow("train", "none", try_number=2))
    expect(row(page, "train").locator(".ending")).to_have_text("not started")


def test_one_click_profiles_a_real_task_and_one_opens_tensorboard(user, console_url, page):
    with ThreadPoolExecutor() as pool:
        job = pool.submit(run_try, user, 1, "first", ["python", "-c", TRAINS_UNTIL_TOLD])
        try:
            page.goto(f"{console_url}/{pipeline_run_page(VISION, 'nightly')}")
            expect(row(page, "train").locator("rect.training")).to_be_visible()
            page.get_by_role("button", name="Profile 1 running").click()
            expect(row(page, "train").locator(".profiles")).to_have_text("1")
            expect(page.locator("#plan")).to_contain_text("Captured steps")
            expect(page.get_by_role("link", name="Open the profile of steps")).to_be_visible()
        finally:
            (user.folder / "stop").touch()
        job.result()
    expect(row(page, "train").locator(".ending")).to_have_text("succeeded")
    page.get_by_role("link", name="View TensorBoard").click()
    expect(page).to_have_url(re.compile("/viewers/tensorboard/pipeline"), timeout=240_000)


def test_a_viewer_cannot_profile(user, viewer, console_url, page):
    running(user.store, "train")
    page.goto(console_url + PAGE)
    expect(page.get_by_role("button", name="Profile 1 running")).to_be_disabled()


def test_a_sweep_folds_but_for_its_failure_and_fits_a_phone(user, console_url, page):
    for index in range(12):
        state = "failed" if index == 7 else "succeeded"
        trained(user.store, LONG, state=state, index=index, info=Info({"lr": index / 10}))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(console_url + PAGE)
    expect(page.locator("[data-task]:visible")).to_have_text([re.compile(r"\[7\]\s+lr=0.7")])
    page.get_by_text("The other 11 instances").press("Enter")
    expect(page.locator("[data-task]:visible")).to_have_count(12)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("link", name="Plot the sweep").click()
    expect(page).to_have_url(re.compile(r"/sweep\?(run=\w+&?){12}"))
