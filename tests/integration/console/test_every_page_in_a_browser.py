"""Every page of the console on a phone, with long names and values that are not finite."""

import math
import re
import time

from playwright.sync_api import expect

import mldiag
from mldiag.model.links import pipeline_page, pipeline_run_page
from tests.support.stored import Writer, task

LONG = "a_name_that_is_long_and_has_no_space_" * 3
PIPELINE, NIGHT = task(f"{LONG}pipeline").of_pipeline, "scheduled__2027-01-0{}T03:00:00+00:00"
RAW_VALUE = re.compile(r".{0,60}(`|\b(nan|inf|undefined|null|None)\b|\[object |\d\s[AP]M\b).{0,60}")

# Each address, with a text that the page has only once its scripts have drawn it.
PAGES = {
    "": "loss is NaN",
    "?by=sweep": "fit",
    "?deleted=1": "Restore",
    "runs/diverged": "lr=10",
    "runs/failed": "ValueError",
    "runs/deleted": "This run is deleted",
    "runs/diverged/speed": "step",
    "runs/diverged/charts": "not finite",
    "runs/diverged/logs": "an ordinary line",
    "runs/diverged/sessions": "profile",
    "runs/diverged/compare": "NaN",
    "runs/diverged/goodput": "Its pipeline run",
    "runs/diverged/history": "2 runs of",
    "runs/diverged/bundle": "report",
    "runs/unknown": "unknown",
    "charts?run=diverged&run=good&run=failed": "not finite",
    "sweep?run=diverged&run=good&run=failed": "Best run",
    pipeline_run_page(PIPELINE, NIGHT.format(2)): "Needs attention",
    pipeline_page(PIPELINE): "ValueError",
    "pipelines": "1 attempt",
    "instances": "No TensorBoard",
    "reference": "/api/v1/runs",
    "no/such/page": "no such page",
}


def write_runs(store):
    def write(run, night, index, rate, last_loss):
        of = task(PIPELINE.name, f"{LONG}fit", NIGHT.format(night), index)
        config = {"lr": rate, f"{LONG}key": f"{LONG}value"}
        writer = Writer(store, run, task=of, config=config, started_at=time.time() - 5000 + 1000 * night)
        writer.record(range(30), {"loss": [1] * 29 + [last_loss], f"{LONG}metric": [math.inf] * 30})
        writer.record(range(30), {"step_time/host_timed": [1] * 30}, "timing")
        return writer.print(f"an ordinary line {LONG}\n")

    write("earlier", 1, 0, 0.1, 0.5).end(after=30)
    write("deleted", 1, 1, 0.2, 0.5).end(after=30)
    write("diverged", 2, 0, 10, math.nan).end(after=30)
    write("good", 2, 1, 0.2, 0.5).end(after=30)
    write("failed", 2, 2, 0.3, 0.5).end("failed", 1, f"ValueError: {LONG}", after=30)
    opened = mldiag.open_store()
    opened.edit("failed", name="n" * 200, note="w" * 300, add_tags=["t" * 64])
    opened.delete("deleted")


def test_every_page_fits_a_phone_and_shows_no_raw_value(user, console_url, page):
    write_runs(user.store)
    page.set_viewport_size({"width": 390, "height": 800})
    faults = []
    for path, drawn in PAGES.items():
        page.goto(f"{console_url}/{path}")
        expect(page.locator("main")).to_contain_text(drawn, use_inner_text=True)
        if (width := page.evaluate("document.documentElement.scrollWidth")) > 390:
            faults.append(f"/{path} is {width} px wide")
        if path != "reference" and (raw := RAW_VALUE.search(page.inner_text("body"))):  # that describes JSON
            faults.append(f"/{path} shows {raw[0]!r}")
    assert faults == []


def test_a_run_whose_loss_is_not_finite_never_looks_like_a_plain_success(user, console_url, page):
    write_runs(user.store)
    for path in ("", "runs/diverged", "sweep?run=diverged&run=good"):
        page.goto(f"{console_url}/{path}")
        expect(page.get_by_title("Its loss ended as NaN or infinity.")).to_have_text(["succeeded"])
