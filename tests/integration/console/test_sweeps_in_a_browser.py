"""A sweep's page and its overlay, in Chromium."""

import math
import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.stored import Writer

MARKUP = "<img src=x onerror=alert(1)>"
ENDS = {0.0001: 0.6, 0.001: 0.3, 0.01: 0.4, 0.1: 1e8}  # the last loss, by learning rate


@pytest.fixture
def run_ids(user):
    """Twelve runs. Those with the highest rate diverge, one of them to NaN, and one other fails at once."""
    began, run_ids = time.time() - 100, []
    for at, (rate, model) in enumerate((rate, model) for rate in ENDS for model in ("a", "b", MARKUP)):
        run_ids.append(f"r.{at}")
        config = {"sweep": "rates", "lr": rate, "model": model, "output_dir": f"/data/{at}"}
        writer = Writer(user.store, run_ids[-1], name="train.py", config=config, started_at=began + at)
        if at == 0:
            writer.end("failed", 1)
        else:
            writer.record([0, 1, 2], {"loss": [2, 1, math.nan if at == 11 else ENDS[rate] + at / 1000]}).end()
    return run_ids


def query(run_ids):
    return "&".join(f"run={run_id}" for run_id in run_ids)


def test_a_sweep_is_read_by_pointer_and_keyboard_and_leads_to_its_runs(run_ids, console_url, page):
    page.goto(f"{console_url}/sweep?{query(run_ids)}")
    expect(page.locator("#sweep-counts")).to_contain_text(
        re.compile("1 failed.*1 not finite.*1 without loss")
    )
    expect(page.locator("#sweep-best")).to_contain_text(re.compile("lowest loss0.303.*lr0.001modela"))
    expect(page.locator("#sweep-notes")).to_contain_text("2 runs off the scale")
    expect(page.locator("#scatters figcaption")).to_have_text(["lrlog scale", "model"])
    rates, tip = page.locator('[data-key="lr"] .sweep-plot'), page.locator("#sweep-tip")
    expect(rates).to_contain_text(re.compile("0.5.*NaN.*none"))

    page.get_by_role("button", name="Full range").click()
    expect(rates).to_contain_text("100M")
    page.get_by_label("Best is").select_option("max")
    expect(page.locator("#sweep-best")).to_contain_text("highest loss100,000,000")
    expect(page).to_have_url(re.compile("full=1&goal=max$"))

    page.goto(f"{console_url}/sweep?{query(run_ids)}")
    expect(rates.locator(".ring.best")).to_be_visible()
    rates.focus()
    page.keyboard.press("End")
    expect(tip).to_contain_text(f"lossNaNlr0.1model{MARKUP[:8]}")
    box = rates.locator(".ring.best").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(tip).to_contain_text("loss0.303")
    page.mouse.down()
    page.mouse.up()
    expect(page).to_have_url(f"{console_url}/runs/r~2E3")


def test_dragging_along_an_axis_chooses_the_runs_to_overlay(run_ids, console_url, page):
    page.goto(f"{console_url}/sweep?{query(run_ids)}")
    axis = page.locator("#parallel .handle").first
    axis.scroll_into_view_if_needed()
    box = axis.bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + box["height"] - 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 10, box["y"] + box["height"] * 0.62)
    page.mouse.up()
    expect(page.locator("#narrowed")).to_have_text("6 of 12 runs chosen")
    expect(page.locator("#ranking tbody tr")).to_have_count(6)
    page.get_by_role("link", name="Overlay these 6").click()
    expect(page.locator("#overlaid .name").first).to_have_text("lr=0.001, model=a")
    page.get_by_role("link", name="Plot sweep").click()
    expect(page.locator("#sweep-counts")).to_contain_text("6 runs")
    page.get_by_role("link", name="Runs table").click()
    expect(page).to_have_url(re.compile(r"\?group=[0-9a-f]{16}&sort=metric\.loss"))


def test_an_overlay_labels_and_hides_each_run_and_cuts_off_those_that_diverge(run_ids, console_url, page):
    page.goto(f"{console_url}/charts?{query(run_ids)}")
    rows, chart = page.locator("#overlaid li"), page.locator('#chart-sections .chart[data-metric="loss"]')
    expect(rows).to_have_count(12)
    expect(rows.nth(4).locator(".name")).to_have_text("lr=0.001, model=b")
    colours = rows.locator(".swatch").evaluate_all("all => all.map(each => getComputedStyle(each).color)")
    assert len(set(colours)) == 12
    expect(chart.locator(".notes")).to_contain_text("2 runs go off the scale, to 100,000,000")

    rows.nth(9).locator("label").click()
    expect(chart.locator(".notes")).to_contain_text("lr=0.1, model=b goes off the scale")
    chart.get_by_role("button", name="Show the full range").click()
    expect(page).to_have_url(re.compile("hide=r%7E2E9&full=1$"))
    page.reload()
    expect(page.locator("#overlaid-count")).to_have_text("11 of 12 runs")
    expect(chart).to_have_attribute("data-state", "drawn")
    expect(chart.locator(".notes")).to_have_text("1 not finite: ✕ NaN")

    page.get_by_role("button", name="Show only lr=0.001, model=b").click()
    expect(chart.locator(".chart-legend li")).to_have_text(["lr=0.001, model=b 0.304"])
    page.get_by_role("button", name="Hide all").click()
    expect(chart).to_contain_text("The runs that have it are hidden.")
    page.get_by_role("button", name="Show all").click()
    expect(page).not_to_have_url(re.compile("hide="))

    page.get_by_role("button", name="Add runs").click()
    expect(page.locator("#run-choices li").last).to_contain_text("train.py lr=0.0001, model=a")


def test_no_page_is_wider_than_a_phone(run_ids, console_url, page):
    page.set_viewport_size({"width": 390, "height": 800})
    for path, drawn in (
        (f"sweep?{query(run_ids)}", "#parallel svg"),
        (f"charts?{query(run_ids)}", ".chart[data-state=drawn]"),
        ("runs/r.3/charts?step=1", "#step-range"),
        ("runs/r.3/compare", "#comparison"),
    ):
        page.goto(f"{console_url}/{path}")
        expect(page.locator(drawn).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390, path


_ENDS = """async ([name, goal, curves]) => {
  const { extentOf } = await import("./static/charts/extent.js");
  const lineOf = (values, run) => ({ run, values, xs: values.map((_, x) => x), faint: [] });
  const metric = { name, goal, section: "model" };
  const { ends, cut } = extentOf({ lines: curves.map(lineOf), range: [0, 99], metric });
  return [...ends, cut.length];
}"""


def test_only_runs_that_diverge_are_cut_off(console_url, page):
    healthy = [2, 1, 0.5, 0.25]
    page.goto(f"{console_url}/charts")
    for name, goal, curves, wanted in (
        ("loss", "min", [[900, 1, 0.5, 1e6, 0.25]], [0.25, 1e6, 0]),  # one run keeps its start and spike
        ("loss", "min", [healthy, [2, 30, 0.5, 0.3]], [0.25, 30, 0]),
        ("loss", "min", [healthy, [40, 9, 3, 1]], [0.25, 40, 0]),
        ("loss", "min", [healthy, [2, 1e8, 0.5, 0.3]], [0.25, 2, 1]),
        ("loss", "min", [healthy, [2, 30, math.nan, math.nan]], [0.25, 2, 1]),
        ("loss", "min", [healthy, [2, 50, 1e4, 1e8], [1e5, 1e9, 1e30, math.inf]], [0.25, 2, 2]),
        ("reward", "max", [[0, 1], [0, 2], [0, 900], [0, -1e8]], [0, 900, 1]),
        ("learning_rate", None, [[0, 1e-5], [0, 1e-4], [0, 1]], [0, 1, 0]),
    ):
        assert page.evaluate(_ENDS, [name, goal, curves]) == wanted, curves
