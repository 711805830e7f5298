"""Charts that a link opens at a step, and marks on curves that do not count training steps."""

import math
import re
import time
from array import array

from playwright.sync_api import expect

from mldiag.model.captures import Capture
from mldiag.store.formats.chunk import Chunk, Table
from tests.support.stored import Writer


def card(page, name):
    return page.locator(f'#chart-sections .chart[data-metric="{name}"]')


def tip_at_next_mark(page, name):
    expect(card(page, name)).to_have_attribute("data-state", "drawn")
    card(page, name).locator(".plot").focus()
    page.keyboard.press("m")
    return card(page, name).locator(".tip")


def write_epochs(store):
    """Twenty epochs of 50 steps. The loss restarts its steps in each, and accuracy counts the epochs."""
    began = time.time() - 5000
    captures = [Capture("steps-600-610", 0, "scheduled", "done", began + 611, 600, 610)]
    writer = Writer(store, "r", started_at=began, captures=captures, step=999)

    def add(name, steps, seconds, values, group="user"):
        times = array("d", (began + each for each in seconds))
        writer.add(Chunk([Table(group, 0, array("q", steps), times, {name: array("d", values)})]))

    steps = range(1000)
    add("step_time/host_timed", steps, steps, [1] * 1000, "timing")
    add("loss", [step % 50 for step in steps], steps, [math.nan if step == 420 else 1 for step in steps])
    add("accuracy", range(20), range(49, 1000, 50), [epoch / 20 for epoch in range(20)])
    writer.end(after=1000)
    return began


def test_a_link_opens_every_chart_around_the_scripts_step_and_leads_back(user, console_url, page):
    began = write_epochs(user.store)
    page.goto(f"{console_url}/runs/r/charts?step=20&marks=0")
    banner = page.locator("#marked-step")
    expect(banner).to_contain_text("Around step 20 of loss, at training step 420")
    expect(card(page, "loss").locator(".place")).to_have_text("step 520")
    expect(tip_at_next_mark(page, "loss")).to_contain_text(re.compile("step 420.*NaN.*script's step 20"))
    expect(tip_at_next_mark(page, "accuracy")).to_contain_text(re.compile(r"step 7\b.*step 20"))

    page.get_by_role("button", name="Show the whole range").click()
    expect(card(page, "loss").locator(".place")).to_have_text("step 999")
    expect(page).to_have_url(re.compile("step=20&whole=1"))
    page.get_by_role("button", name="Remove the mark").click()
    expect(page).to_have_url(f"{console_url}/runs/r/charts?marks=0")

    for query, says in (
        (f"step=20&time={began + 125}", "at training step 120"),
        ("step=3&filter=accuracy", "Around step 3 of accuracy, at training step 199"),
        ("step=700", "Around step 700 ·"),
        ("step=5000", "nothing at step 5,000. Its last step is 999."),
    ):
        page.goto(f"{console_url}/runs/r/charts?{query}")
        expect(banner).to_contain_text(says)


def test_the_clock_axis_is_in_the_time_zone_of_the_page(user, console_url, page):
    noon = 1_800_014_400  # in UTC
    Writer(user.store, "r", started_at=noon).record(range(0, 14_400, 600), {"loss": range(24)}).end()
    page.add_init_script("""
        const draw = CanvasRenderingContext2D.prototype.fillText;
        window.drawn = new Set();
        CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
          drawn.add(text);
          draw.call(this, text, ...rest);
        };""")
    page.goto(f"{console_url}/runs/r/charts")
    page.evaluate("document.documentElement.dataset.timeZone = 'Asia/Kolkata'")
    page.get_by_label("X axis").select_option("clock")
    page.wait_for_function("() => drawn.has('18:00') && drawn.has('21:00')")


def test_a_profile_is_marked_at_its_epoch_on_a_curve_that_counts_epochs(user, console_url, page):
    write_epochs(user.store)
    page.goto(f"{console_url}/runs/r/charts")
    expect(tip_at_next_mark(page, "accuracy")).to_contain_text(re.compile(r"step 11\b.*steps-600-610"))
    expect(tip_at_next_mark(page, "step_time")).to_contain_text(re.compile(r"step 600\b.*steps-600-610"))
