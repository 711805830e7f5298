"""A run's charts and the overlay, in Chromium."""

import math
import re
import time

from playwright.sync_api import expect

from mldiag.model.captures import Capture
from tests.support.browser import coloured_share
from tests.support.stored import Writer

MARKUP = "<img src=x onerror=alert(1)>é"


def card(page, name="loss"):
    return page.locator(f'#chart-sections .chart[data-metric="{name}"]')


def legend(chart):
    return chart.locator(".chart-legend li")


def test_a_live_chart_keeps_its_spike_and_zooms_smooths_and_marks_through_its_address(
    user, console_url, page
):
    loss = [2 / (1 + step / 5000) for step in range(50_000)]
    loss[31_415], loss[40_000] = 9, math.nan
    capture = Capture("steps-100-110", 0, "scheduled", "done", time.time(), 100, 110)
    writer = Writer(user.store, "r", ranks=[0, 1], captures=[capture])
    writer.record(range(50_000), {"loss": loss, MARKUP: loss}).record([0, 49_999], {"loss": [5, 6]}, rank=1)
    page.goto(f"{console_url}/runs/r")
    expect(page.locator("#chart-preview .chart[data-state=drawn]")).to_have_count(2)
    page.get_by_role("link", name="Charts", exact=True).click()
    chart, plot = card(page), card(page).locator(".plot")
    expect(chart).to_have_attribute("data-state", "drawn")
    expect(card(page, MARKUP).locator("h3")).to_have_text(MARKUP)
    expect(chart.locator(".notes")).to_contain_text("1 not finite")
    assert coloured_share(page, plot.locator(".u-over")) > 0.9

    # Among fifty thousand points on a few hundred pixels, the spike can still be pointed at.
    plot.focus()
    readings = []
    for _ in range(6):
        page.keyboard.press("PageDown")
    while not readings or "step 31,415" not in readings[-1]:
        page.keyboard.press("ArrowRight")
        readings.append(chart.locator(".tip").inner_text())
        assert len(readings) < 150
    expect(legend(chart)).to_have_text("rank 0 9")

    box = plot.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.25, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 50)
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"from=1[12]\d{3}&to=2[45]\d{3}"))
    expect(chart.locator(".notes")).to_be_empty()
    page.get_by_role("button", name="Marks").click()
    page.get_by_role("button", name="Zoom to Profile").click()
    plot.focus()
    page.keyboard.press("m")
    expect(chart.locator(".tip")).to_contain_text("steps-100-110: scheduled, done")

    page.get_by_role("button", name="Reset zoom").click()
    straight = plot.screenshot()
    page.get_by_role("button", name="Log scale").click()
    expect(page).to_have_url(re.compile("log=1"))
    assert plot.screenshot() != straight
    page.get_by_role("slider", name="Smoothing").fill("0.9")
    page.get_by_label("X axis").select_option("elapsed")
    page.locator("#rank-picker summary").click()
    page.get_by_role("button", name="All", exact=True).click()
    expect(page).to_have_url(re.compile(r"\?x=elapsed&smooth=0\.9&log=1&rank=0&rank=1$"))
    page.reload()
    expect(legend(chart)).to_have_text([re.compile("rank 0 0.18"), "rank 1 6"])
    plot.focus()
    page.keyboard.press("End")
    expect(chart.locator(".tip")).to_contain_text("smoothed 5.5")

    writer.record([50_000], {"loss": [0.125], "accuracy": [0.75]}).end()
    plot.blur()
    expect(legend(chart).first).to_have_text("rank 0 0.125")
    expect(legend(card(page, "accuracy"))).to_have_text("rank 0 0.75")


def test_runs_are_overlaid_added_and_removed(user, console_url, page):
    for name, loss in (("first", 1), ("second", 2), ("third", 3)):
        Writer(user.store, name).record([0, 1], {"loss": [9, loss]}).end()
    Writer(user.store, "silent").end()
    page.goto(f"{console_url}/charts?run=first&run=second&run=gone")
    expect(legend(card(page))).to_have_text(["first 1", "second 2"])
    expect(page.locator("#chart-problem")).to_contain_text("There is no run 'gone'")

    page.get_by_role("button", name="Remove gone").click()
    page.get_by_role("button", name="Remove first").click()
    page.keyboard.press("Enter")  # "Add runs" has the focus
    page.get_by_role("dialog").get_by_role("checkbox", name="third").check()
    page.keyboard.press("Escape")
    expect(legend(card(page))).to_have_text(["second 2", "third 3"])
    expect(page).to_have_url(f"{console_url}/charts?run=second&run=third")

    page.goto(f"{console_url}/runs/silent/charts")
    expect(page.locator("#chart-empty")).to_contain_text("No metrics were recorded")


def test_replaced_points_are_drawn_faintly_and_epochs_end_to_end(user, console_url, page):
    began = time.time() - 5000
    first = Writer(user.store, "r", started_at=began)
    first.record(range(800), {"loss": [10 - step // 100 for step in range(800)]}).end("failed", 1)
    retry = Writer(user.store, "r", attempt="a2", started_at=began + 1000)
    retry.record(range(200), {"loss": [2 - step // 100 for step in range(200)]})
    for epoch in range(3):
        retry.status.started_at += 200
        retry.record(range(50), {"accuracy": [epoch + step / 50 for step in range(50)]})
    retry.end()
    page.goto(f"{console_url}/runs/r/charts?marks=0")
    expect(card(page).locator(".notes")).to_have_text("Faint: 800 points replaced by a retry or a rollback")
    expect(card(page).locator(".place")).to_have_text("step 199")
    card(page).locator(".plot").focus()
    for key, step in (("End", "step 199"), ("Home", "step 0")):
        page.keyboard.press(key)
        expect(card(page).locator(".tip")).to_contain_text(step)
    epochs = card(page, "accuracy")
    expect(epochs.locator(".notes")).to_have_text("The steps start again: 3 passes, laid end to end")
    epochs.locator(".plot").focus()
    page.keyboard.press("End")
    expect(epochs.locator(".tip")).to_contain_text(re.compile("step 149.*the script's step 49"))
