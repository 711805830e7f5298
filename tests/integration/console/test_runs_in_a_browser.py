"""The runs table in Chromium."""

import math
import re
import time
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from mldiag.model.links import url_segment
from tests.support.stored import Writer, task

MARKUP = "<img src=x onerror=alert(1)>/../é"


def shows(page, names):
    expect(page.locator("tr.run .named a")).to_have_text(names)


def query(url):
    return parse_qs(urlsplit(url).query)


def test_the_table_is_searched_filtered_sorted_and_grouped_through_its_address(user, console_url, page):
    now = time.time()
    for number in range(50):
        Writer(user.store, f"old-{number}", started_at=now - 9000 - number).end()
    tuned = []
    for index, loss in enumerate([0.7, math.nan, 0.2]):
        config = {"opt": {"lr": 10.0**-index}}
        writer = Writer(
            user.store, task=task("p", "tune", index=index), config=config, started_at=now - index
        )
        tuned.append(writer.record([7], {"loss": [loss]}))
        writer.end(*(("failed", 1, MARKUP) if index == 1 else ()))
    first, diverged, best = (writer.status.name for writer in tuned)
    page.goto(console_url)
    expect(page.locator("#count")).to_have_text("1\u201350 of 53 runs")
    cells = page.locator("tr.run").nth(1).locator("td")
    expect(cells).to_contain_text([diverged, "failed", "nightly", "1 s", "NaN"])
    expect(page.locator("tr.run .failure")).to_have_text(MARKUP)
    page.get_by_role("button", name="Next").click()
    shows(page, ["old-47", "old-48", "old-49"])

    page.keyboard.press("/")
    page.keyboard.type("tune")
    shows(page, [first, diverged, best])
    page.get_by_role("button", name="loss", exact=True).click()
    shows(page, [best, first, diverged])
    page.keyboard.press("Enter")  # the heading has kept the focus
    shows(page, [first, best, diverged])

    page.get_by_role("button", name="Add filter").click()
    page.get_by_label("Field").fill("opt.lr")
    page.locator("[name=operator]").select_option("<")
    page.locator("[name=value]").fill("small")
    page.keyboard.press("Enter")
    expect(page.locator("dialog[open] .alert")).to_contain_text("needs a number")
    page.locator("[name=value]").fill("0.5")
    page.keyboard.press("Enter")
    shows(page, [best, diverged])
    assert query(page.url) == {"search": ["tune"], "sort": ["-metric.loss"], "where": ["config.opt.lr<0.5"]}
    page.go_back()
    shows(page, [first, best, diverged])
    page.go_forward()
    page.get_by_role("button", name="Columns").click()
    page.get_by_role("checkbox", name="opt.lr").uncheck()  # a sweep's config is there by default
    expect(page.locator("td[data-key='config.opt.lr']")).to_have_count(0)
    page.get_by_role("checkbox", name="opt.lr").check()
    page.get_by_role("button", name="Done").click()
    page.get_by_role("button", name="succeeded 1").click()
    page.reload()
    shows(page, [best])
    expect(page.locator("td[data-key='config.opt.lr']")).to_have_text("0.01")
    expect(page.get_by_label("Search runs")).to_have_value("tune")

    page.get_by_role("button", name="Clear filters").click()
    page.get_by_label("Group by").select_option("pipeline_run")
    group = page.locator("tr.group")
    expect(group).to_contain_text(f"p · nightly3 runs2 succeeded1 failedBest loss 0.2 (lowest) {best}")
    board = group.get_by_role("link", name="TensorBoard")
    expect(board).to_have_attribute("href", f"{console_url}/tensorboard?pipeline_run_of={tuned[0].run_id}")
    page.get_by_label("Best run has the").select_option("highest")
    group.get_by_role("button").click()
    expect(page.locator(".named:has(.best) a")).to_have_text(first)

    page.goto(f"{console_url}/?search=nothing")
    expect(page.locator("#nothing")).to_contain_text("No run matches")
    page.goto(f"{console_url}/?sort=nonsense")
    expect(page.locator("#error")).to_contain_text("Cannot sort by 'nonsense'")


def test_the_table_is_live_and_keeps_focus_ticks_and_selected_text(user, console_url, page):
    page.goto(console_url)
    expect(page.locator("#nothing")).to_contain_text("No runs yet")
    older, live = Writer(user.store, "older").end(), Writer(user.store, MARKUP).record([1], {"loss": [9]})
    shows(page, [MARKUP, "older"])
    page.get_by_label("Tick all").check()
    link = page.get_by_role("link", name=MARKUP)
    link.focus()
    link.evaluate("link => getSelection().selectAllChildren(link)")

    live.record([2], {"loss": [0.125]}).end()
    Writer(user.store, "newer")
    Writer(user.folder / "elsewhere", "away", home=user.store)
    shows(page, ["newer", MARKUP, "older"])
    expect(page.locator("tr.run").nth(1)).to_contain_text(re.compile(r"succeeded.*0\.125"))
    expect(page.locator("#problems")).to_contain_text("Run away is stored in")
    expect(link).to_be_focused()
    assert page.evaluate("String(getSelection())") == MARKUP

    page.get_by_role("link", name="older").click()
    expect(page).to_have_url(f"{console_url}/runs/older")
    page.go_back()
    expect(page.locator("tr.run:has(:checked) .named")).to_have_text([MARKUP, "older"])
    runs = f"?run={url_segment(MARKUP)}&run={older.run_id}"
    for name, path in {"Compare charts": "/charts", "TensorBoard": "/tensorboard"}.items():
        href = page.locator("#ticked").get_by_role("link", name=name).get_attribute("href")
        assert (urlsplit(href).path, query(href)) == (path, query(runs))
