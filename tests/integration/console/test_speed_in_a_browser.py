"""The first finding on a run's page, and the Speed tab."""

import re

from playwright.sync_api import expect

from mldiag.model.stack_samples import LOADER
from tests.support.findings import rank_time
from tests.support.sampled_runs import sampled, stacks, store_stacks, waits_for_input

MARKUP = "<img src=x onerror=alert(1)>"
MAIN = ("<module>", "/code/train.py", 9)
NEXT, FETCH = (("__next__", "/site-packages/loader.py", 1), ("fetch", "/site-packages/fetch.py", 1))


def training_stacks(rank=0):
    return stacks(
        rank,
        ("input", 5.0, 0.0, [MAIN, NEXT, FETCH, (MARKUP, "/code/data.py", 41)]),
        ("input", 1.0, 0.0, [MAIN, NEXT, FETCH, ("label", "/code/data.py", 410)]),
        ("forward", 4.0, 3.0, [MAIN, ("forward", "/code/model.py", 5)]),
    )


def frame(page, name):
    return page.get_by_role("treeitem", name=re.compile(f"^{re.escape(name)},"))


def width_of(page, name):
    """A box's share of the flame graph's width, in percent."""
    expect(frame(page, name)).to_be_visible()
    box, whole = frame(page, name).bounding_box(), page.locator("#flame-graph").bounding_box()
    return round(100 * box["width"] / whole["width"])


def test_a_finding_appears_while_the_job_runs_and_leads_to_its_line(user, console_url, page):
    violations, hosts = [], set()
    page.on("console", lambda message: "Content Security" in message.text and violations.append(message.text))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    writer = sampled(user.store, "r", [rank_time(forward=15, backward=25)], [training_stacks()])
    page.goto(f"{console_url}/runs/r")
    expect(page.locator("#finding")).to_be_hidden()
    writer.status.rank_times = [waits_for_input(function=MARKUP)]
    writer.save()
    expect(page.locator("#finding")).to_contain_text(f"{MARKUP} (data.py:41)")

    page.get_by_role("link", name="See why").click()
    expect(page.locator("#findings h2")).to_have_text(re.compile(r"Waits for input up to 2\.\dx faster"))
    page.get_by_role("link", name="Show in the flame graph").click()
    expect(page.locator(".frame.match")).to_have_text(f"{MARKUP}data.py:41")
    expect(page.locator("#flame-matches")).to_have_text("Matches take 50% of the time")
    frame(page, MARKUP).click()
    assert page.locator("main img").count() == 0

    # What arrives as the job ends is drawn too, and the zoom stays.
    later = stacks(0, ("input", 9.0, 0.0, [MAIN, NEXT, (MARKUP, "/code/data.py", 41)]), ("forward", 1, 0, []))
    store_stacks(user.store, writer, [later])
    writer.record([200], {"step_parts/input": [0.16]}, "step_parts").end()
    expect(page.locator("#flame-matches")).to_have_text("Matches take 90% of the time")
    expect(page.locator("#timeline-readout")).to_contain_text("Steps 1 to 200: 100 ms a step")
    assert width_of(page, MARKUP) == 100
    assert not violations and hosts == {console_url.split("/")[2]}


def test_the_flame_graph_by_pointer_and_keyboard(user, console_url, page):
    workers = stacks(0, ("input", 2.0, 0.0, [FETCH, ("augment", "/code/data.py", 7)]), role=LOADER)
    sampled(user.store, "r", [waits_for_input()], [workers, training_stacks()]).end()
    page.goto(f"{console_url}/runs/r/speed")
    assert [width_of(page, name) for name in ("waiting for input", MARKUP, "label")] == [60, 50, 10]
    expect(page.locator(".frame.library")).to_have_text(["__next__loader.py"])
    page.get_by_label("Calls inside libraries").check()
    expect(page.locator(".frame.library")).to_have_text(["__next__loader.py", "fetchfetch.py"])
    frame(page, "forward").hover()
    expect(page.locator("#flame-tip")).to_contain_text("model.py:540% of the time (4 s)75% of that is while")

    page.get_by_role("searchbox").press("Tab")
    for key in [*["ArrowDown"] * 5, "ArrowRight", "Enter"]:
        page.keyboard.press(key)
    expect(frame(page, "label")).to_be_focused()
    assert width_of(page, "label") == 100 and not frame(page, "forward").count()
    page.keyboard.press("Escape")
    assert width_of(page, "label") == 10

    page.get_by_role("searchbox").fill("AUGMENT")  # which only the workers run
    expect(page.locator(".frame.match")).to_contain_text("augment")
    page.get_by_role("button", name="Training thread").click()
    expect(page.locator("#flame-matches")).to_have_text("Nothing matches")
    expect(page).to_have_url(re.compile("libraries=1&search=AUGMENT&role=training$"))
    page.reload()
    expect(page.locator("#flame-matches")).to_have_text("Nothing matches")


def test_the_slow_rank_of_64_is_marked_and_shown_first(user, console_url, page):
    times = [rank_time(rank, forward=15, backward=25, communication=60) for rank in range(64)]
    times[42] = waits_for_input(42)
    sampled(user.store, "r", times, [training_stacks(42)]).end()
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{console_url}/runs/r/speed")
    expect(page.locator("#ranks .slow a")).to_have_attribute("aria-label", re.compile("^Rank 42, slow"))
    expect(page.locator("#timeline-readout")).to_contain_text("waiting for input 60 ms")
    expect(frame(page, "label")).to_be_visible()
    assert page.locator("main").evaluate("main => main.scrollWidth") == 390

    page.get_by_role("link", name="Rank 3:").click()
    expect(page.locator("#timeline-readout")).to_contain_text("communication 60 ms")
    expect(page.locator("#no-stacks")).to_have_text("Rank 3 has no stack samples.")
    page.locator("#flame select").select_option("42")
    expect(frame(page, "label")).to_be_visible()
    expect(page.locator("#over-time select")).to_have_value("42")


def test_a_long_runs_parts_keep_their_means_and_stay_out_of_the_other_charts(user, console_url, page):
    writer = sampled(user.store, "r", [rank_time(steps=1, forward=40)])
    steps = range(10, 50_001, 10)
    # One point in ten is high, so the extremes that the API keeps would give five times the mean.
    spikes = [0.1 * (step % 100 == 0) for step in steps]
    writer.record(steps, {"step_parts/forward": [0.04] * 5000, "step_parts/checkpoint": spikes}, "step_parts")
    writer.record([0, 50_000], {"loss": [2, 1]}).end()
    page.goto(f"{console_url}/runs/r/speed")
    readout = page.locator("#timeline-readout")
    expect(readout).to_contain_text(re.compile(r"forward pass 40 mssaving checkpoints (9\.\d+|10(\.\d)?) ms"))
    page.locator("#timeline").press("ArrowLeft")
    expect(readout).to_contain_text(re.compile(r"Steps 49,\d+ to 50,000"))

    area = page.locator("#timeline .u-over").bounding_box()
    page.mouse.move(area["x"] + area["width"] * 0.51, area["y"] + 20)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] * 0.71, area["y"] + 20, steps=3)
    page.mouse.up()
    page.mouse.move(0, 0)
    expect(readout).to_contain_text(re.compile(r"Steps 25,\d+ to 35,\d+"))
    page.get_by_role("button", name="Show all steps").click()
    expect(readout).to_contain_text(" to 50,000")

    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#chart-preview h3")).to_have_text(["loss"])
    page.get_by_role("link", name="Charts", exact=True).click()
    section = page.locator("#section-step_parts")
    expect(section.locator("h2")).to_have_text("Parts of a step 2")
    expect(section.locator(".chart").first).to_be_hidden()
    section.locator("summary").click()
    expect(section).to_contain_text("40 ms")
    expect(page).to_have_url(re.compile("opened=step_parts"))
