"""The runs table in Chromium: a sweep's labels and columns, changes to ticked runs, and exports."""

import csv
import io
import json
import math
import time
from pathlib import Path

from playwright.sync_api import expect

from mldiag.console.auth.principals import Principal
from mldiag.model.captures import Capture
from mldiag.model.links import pipeline_page, pipeline_run_page
from mldiag.store.formats.records import Event
from tests.support.stored import Writer, task

FITS = """() => [document.documentElement, document.querySelector("#list .scrolls")]
  .every((box) => box.scrollWidth <= box.clientWidth)"""


def write_sweep(store):
    for place, (lr, loss) in enumerate([(0.001, 0.5), (0.01, 0.25), (1, math.nan)]):
        writer = Writer(
            store, f"r{place}", name="train.py", config={"lr": lr}, started_at=time.time() - place
        )
        writer.record([0, 1], {"loss": [1, loss], "step_time": [0.02, 0.02]}).end()


def headings(page):
    return page.locator("th[scope=col]")


def test_a_sweep_is_labelled_and_searched_and_its_columns_can_be_hidden(user, console_url, page):
    write_sweep(user.store)
    page.goto(console_url)
    expect(page.locator("tr.run .label")).to_have_text(["lr=0.001", "lr=0.01", "lr=1"])
    usual = ["Run", "State", "config lr", "loss", "step_time", "Started", "Duration", "Step"]
    expect(headings(page)).to_have_text(usual)
    expect(page.locator("td[data-key='metric.step_time']")).to_have_text(["20 ms"] * 3)
    states = ["succeeded", "succeeded", "succeededloss is NaN"]
    expect(page.locator("td[data-key=state]")).to_have_text(states)
    plot = page.get_by_role("link", name="Plot this sweep")
    expect(plot).to_have_attribute("href", f"{console_url}/sweep?run=r0&run=r1&run=r2")

    page.get_by_label("Search runs").fill("train lr=1e-2")
    expect(page.locator("tr.run .label")).to_have_text(["lr=0.01"])
    page.get_by_role("button", name="Columns").click()
    page.get_by_role("checkbox", name="State").uncheck()
    page.get_by_role("checkbox", name="Pipeline").check()
    page.reload()
    expect(headings(page)).to_have_text(["Run", *usual[2:5], "Pipeline", *usual[5:]])


def test_a_key_that_only_unlisted_runs_of_the_name_have_gets_no_column(user, console_url, page):
    for place, config in enumerate([{"lr": 1}, {"lr": 2}, {"depth": 1}, {"depth": 2}]):
        Writer(user.store, f"r{place}", name="train.py", config=config).end()
    page.goto(f"{console_url}/?search=depth>0")
    expect(headings(page)).to_have_text(["Run", "State", "config depth", "Started", "Duration"])


def test_long_names_marks_and_metrics_are_in_sight_at_every_width(user, console_url, page):
    night, long = "scheduled__2027-01-02T03:00:00+00:00", "a_rather_long_name_of_a_task_" * 2
    marks = {"events": [Event("hang", 1.0, "")] * 2, "captures": [Capture("s", 0, "manual", "done", 1.0)]}
    for place, size in enumerate(("small", "large")):
        of = task("vision", f"{long}{size}_{long}", night)
        writer = Writer(user.store, size, task=of, started_at=time.time() - place, **marks)
        writer.record([9], {"loss": [0.25], "accuracy": [0.5]}).end("failed", 1, "ValueError: bad batch")
    page.goto(console_url)
    row = page.locator("tr.run").first
    links = {
        "2 alerts": "runs/small#alerts",
        "1 profile": "runs/small/sessions",
        "ValueError: bad batch": "runs/small#verdict",
        "vision": pipeline_page(of.of_pipeline),
        "2027-01-02T03:00:00": pipeline_run_page(of.of_pipeline, night),
    }
    for name, path in links.items():
        expect(row.get_by_role("link", name=name, exact=True)).to_have_attribute(
            "href", f"{console_url}/{path}"
        )
    for width in (1400, 950, 390):
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function(FITS)
        expect(page.locator(".named a")).to_contain_text(["small", "large"])
        expect(row.get_by_text("0.25")).to_be_in_viewport(ratio=0.9)
        expect(row.locator(".failure")).to_be_in_viewport(ratio=0.9)


def test_ticked_runs_are_tagged_deleted_and_restored(user, console_url, page):
    write_sweep(user.store)
    Writer(user.store, "live", started_at=time.time() - 9)
    page.goto(console_url)
    bar, dialog, rows = page.locator("#ticked"), page.locator("dialog[open]"), page.locator("tr.run")
    page.get_by_label("Tick all").check()
    bar.get_by_role("button", name="Tag").click()
    dialog.get_by_label("Add tags").fill("old, <b>")
    page.keyboard.press("Enter")
    expect(rows.last.locator(".tag")).to_have_text(["<b>", "old"])
    page.get_by_label("Tick live").uncheck()
    bar.get_by_role("button", name="Tag").click()
    dialog.get_by_role("checkbox", name="old").check()
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator("#outcome")).to_contain_text("Untagged 3 runs.")
    page.get_by_label("Tag", exact=True).select_option("old")
    expect(rows).to_have_count(1)

    page.get_by_label("Tick live").check()
    page.get_by_role("button", name="Remove the filter tag old").click()
    for undo in (True, False):
        expect(rows).to_have_count(4)
        page.get_by_label("Tick all").check()
        bar.get_by_role("button", name="Delete").click()
        expect(dialog).to_contain_text("train.py (lr=0.01)")
        dialog.get_by_role("button", name="Delete").click()
        expect(page.locator("#outcome p")).to_have_text("Deleted 3 runs. 1 run could not be deleted:")
        expect(page.locator("#outcome li")).to_contain_text("live: It is still running.")
        expect(rows).to_have_count(1)
        if undo:
            page.get_by_role("button", name="Undo").click()

    page.get_by_role("link", name="Deleted runs").click()
    expect(page.locator("td[data-key=deleted]")).to_contain_text(["7 days left"] * 3)
    page.get_by_role("button", name="Restore train.py (lr=1)").click()
    expect(rows).to_have_count(2)
    page.get_by_label("Tick all").check()
    bar.get_by_role("button", name="Restore").click()
    expect(page.locator("#nothing")).to_contain_text("No deleted runs")


def test_a_viewer_gets_no_controls_that_change_runs(user, console_url, page, monkeypatch):
    monkeypatch.setattr(Principal, "may_edit", lambda _, pipeline: pipeline.name == "edited")
    for pipeline in ("read", "edited"):
        Writer(user.store, pipeline, task=task(pipeline)).end()
    page.goto(console_url)
    page.get_by_label("Tick read.train").check()
    expect(page.locator("#ticked").get_by_role("button")).to_have_text(["Export", "Clear"])
    page.get_by_label("Tick edited.train").check()
    page.get_by_role("button", name="Delete", exact=True).click()
    page.locator("dialog[open]").get_by_role("button", name="Delete").click()
    expect(page.locator("#outcome li")).to_contain_text("read.train: This needs the right to edit")


def test_an_action_that_the_next_page_would_refuse_is_disabled_with_the_reason(user, console_url, page):
    page.goto(console_url)
    most = json.loads(page.locator("#ticked").get_attribute("data-limits"))["charts"]
    for number in range(most + 1):
        Writer(user.store, f"r{number}").end()
    expect(page.locator("#count")).to_contain_text(f"of {most + 1} runs")
    for number in range(1, most // 50 + 2):
        expect(page.locator("#count")).to_contain_text(f"{50 * number - 49}\u2013")
        page.get_by_label("Tick all").check()
        if number <= most // 50:
            page.get_by_role("button", name="Next").click()
    compare = page.get_by_role("link", name="Compare charts")
    expect(compare).to_be_disabled()
    expect(page.locator("#why-not")).to_contain_text(f"at most {most} runs")
    page.locator("[data-run]").first.uncheck()
    expect(compare).to_be_enabled()
    allowed = compare.get_attribute("href")
    assert [page.request.get(url).status for url in (allowed, f"{allowed}&run=more")] == [200, 400]


def test_exports_download_inside_a_frame_with_airflows_sandbox(user, console_url, page):
    write_sweep(user.store)
    page.goto(f"{console_url}/no/such/page")  # it has no script that would miss its elements
    page.evaluate(
        """() => document.body.replaceChildren(Object.assign(document.createElement("iframe"), {
          sandbox: "allow-scripts allow-same-origin allow-forms allow-downloads",
          src: "/?search=lr<1", width: 950, height: 700}))"""
    )
    frame = page.frame_locator("iframe")

    def downloaded():
        with page.expect_download() as download:
            frame.get_by_role("link", name="Download").click()
        return Path(download.value.path()).read_text("utf-8-sig")

    expect(frame.locator("tr.run")).to_have_count(2)
    frame.get_by_role("button", name="Export").click()
    assert [row["label"] for row in csv.DictReader(io.StringIO(downloaded()))] == ["lr=0.001", "lr=0.01"]
    frame.get_by_label("Tick train.py (lr=0.01)").check()
    frame.locator("#ticked").get_by_role("button", name="Export").click()
    frame.get_by_label("JSON Lines").check()
    points = [json.loads(line) for line in downloaded().splitlines()]
    assert [(p["value"], p["config.lr"]) for p in points if p["metric"] == "loss"] == [
        (1, 0.01),
        (0.25, 0.01),
    ]
