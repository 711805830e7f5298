import re
import time

from playwright.sync_api import expect

from mldiag.model.causes import verdict_of
from mldiag.store.formats.records import Info
from tests.support.fleet import night, set_up
from tests.support.sampled_runs import waits_for_input

MARKUP = "<img src=x onerror=alert(1)>"
VISION = "pipelines/airflow/default/vision"


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_viewer_finds_the_night_it_got_slower_and_follows_its_cell(user, viewer, console_url, page):
    for number in range(1, 23):
        info = set_up({"loader": MARKUP if number >= 20 else "fast"})
        run = night(user.store, number, 0.15 if number >= 20 else 0.1, info=info)
        if number == 20:
            slower = run
    for index in range(2):
        state = "failed" if index else "succeeded"
        night(user.store, 22, state=state, name=MARKUP, index=index)
    page.goto(f"{console_url}/{VISION}")
    nights = page.locator(".nights > li")
    expect(nights.last).to_contain_text("train became slower: its steps took 50% longer.")
    expect(nights.last).to_contain_text(f"What changed:config loader fast → {MARKUP}")
    expect(nights.first).to_contain_text(f"{MARKUP}[1] failed")
    expect(page.locator("#progress")).to_be_hidden()
    expect(page.locator(".cell.slower")).to_have_text(["+50%"])

    page.get_by_role("button", name="2 instances").click()
    expect(page.locator("#grid .instance th")).to_have_text([f"{MARKUP}[0]", f"{MARKUP}[1]"])
    assert page.locator("main img").count() == 0
    page.get_by_role("button", name="Older").click()
    expect(page.locator("#grid thead a")).to_have_count(2)
    page.go_back()
    expect(page.locator("#grid thead a")).to_have_count(20)

    page.set_viewport_size({"width": 390, "height": 700})
    page.get_by_role("row", name=re.compile("^train")).locator(".cell").last.focus()
    for key in ("ArrowLeft", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    detail = page.get_by_role("dialog")
    expect(detail).to_contain_text("Slower: its steps took 50% longer than in the last good run.")
    assert fits(page)
    expect(detail.get_by_role("link", name="Open the run")).to_have_attribute(
        "href", f"{console_url}/runs/{slower}"
    )
    expect(detail.get_by_role("link", name="Pipeline run")).to_have_attribute(
        "href", f"{console_url}/{VISION}/runs/night-20"
    )
    page.keyboard.press("Escape")
    expect(page.locator(".cell.slower")).to_be_focused()
    page.keyboard.press("Enter")
    detail.get_by_role("link", name="Compare").click()
    expect(page.locator("#comparison h2")).to_contain_text("Slower")


def test_without_runs_both_pages_say_what_will_fill_them(user, console_url, page):
    page.goto(f"{console_url}/{VISION}")
    expect(page.get_by_role("heading", name="No run of vision has been recorded")).to_be_visible()
    page.get_by_role("navigation", name="Console").get_by_role("link", name="Pipelines").click()
    expect(page.get_by_role("heading", name="No pipelines yet")).to_be_visible()


def test_from_the_weeks_hours_to_a_failed_run_a_finding_and_a_pipeline(user, console_url, page):
    at, info = time.time() - 2 * 86400, Info(environment={"devices": [{"kind": "gpu", "name": "L4"}] * 4})
    night(user.store, 1, 120, at=at, info=info, rank_times=[waits_for_input()])
    night(
        user.store,
        2,
        60,
        "failed",
        pipeline=MARKUP,
        at=at,
        info=info,
        verdict=verdict_of("device_oom", [], 1),
    )
    page.goto(f"{console_url}/pipelines")
    expect(page.locator("#hours .total")).to_contain_text("3 h")
    expect(page.locator("#hours .uses .failed")).to_contain_text("1 h33%")
    page.get_by_role("button", name="Accelerator hours").click()
    expect(page.locator("#hours .uses .productive")).to_contain_text("8 h67%")
    expect(page.locator("#pipelines .pipeline-name")).to_have_text(["vision", MARKUP])

    page.set_viewport_size({"width": 390, "height": 700})
    page.get_by_role("button", name="Waits for input").click()
    expect(page.locator("#findings .behind")).to_contain_text("decode_image")
    page.get_by_role("button", name="The accelerator ran out of memory").click()
    expect(page.locator("#causes .behind")).to_contain_text("4 h")
    assert fits(page) and page.locator("main img").count() == 0
    page.locator("#causes .behind a").click()
    expect(page.locator("#verdict")).to_contain_text("The accelerator ran out of memory")
    page.go_back()
    page.locator("#pipelines .pipeline-name").get_by_role("link", name=MARKUP).click()
    expect(page.locator("#notable")).to_contain_text("train failed: The accelerator ran out of memory.")


def test_a_viewer_sees_only_her_pipelines(user, viewer, console_url, page):
    for pipeline in ("vision", "speech"):
        night(user.store, 1, pipeline=pipeline, at=time.time() - 3600)
    page.goto(f"{console_url}/pipelines")
    expect(page.locator("#pipelines .pipeline-name")).to_have_text(["vision"])
    expect(page.locator("#hours .total")).to_contain_text("in 1 run,")
    page.goto(f"{console_url}/pipelines/airflow/default/speech")
    expect(page.locator("main")).to_contain_text("You may not read this pipeline.")
