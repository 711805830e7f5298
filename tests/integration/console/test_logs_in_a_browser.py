"""The Logs tab in Chromium."""

import re

from playwright.sync_api import expect

from tests.support.stored import Writer

MARKUP = "<img src=x onerror=alert(1)>é"


def lines(page):
    return page.locator("#log .line .text")


def test_the_log_is_followed_searched_and_read_in_context_by_attempt_and_host(user, console_url, page):
    Writer(user.store, "r").print("the first attempt\n").end("failed", 1)
    first, second = (Writer(user.store, "r", attempt="a2", host=host) for host in ("h0", "h1"))
    first.print("".join(f"line {number}\n" for number in range(5000)), after=1)
    second.print(f"WARNING {MARKUP}\n", after=2).record([3], {"loss": [0.5]})
    page.goto(f"{console_url}/runs/r")
    page.get_by_role("link", name="View logs").click()
    expect(lines(page).last).to_have_text(f"WARNING {MARKUP}")
    first.print("later\n", after=4)
    expect(lines(page).last).to_have_text("later")
    expect(lines(page).last).to_be_in_viewport()
    assert lines(page).count() < 2000

    page.keyboard.press("/")
    page.keyboard.type("LINE 2500")
    expect(lines(page)).to_have_text(["line 2500"])
    page.locator("#log").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_text("line 2499", exact=True)).to_be_in_viewport()
    page.reload()
    expect(page.locator("#log [aria-current] .text")).to_have_text("line 2500")

    page.get_by_role("button", name="Clear").click()
    page.get_by_role("button", name="Start").click()
    expect(lines(page).first).to_have_text("line 0")
    page.get_by_label("Severity").select_option("warning")
    expect(lines(page)).to_have_text([f"WARNING {MARKUP}"])
    page.get_by_label("Severity").select_option("")
    page.get_by_label("Host").select_option("h1")
    page.locator("#log-filter").get_by_text("Metrics").click()
    expect(lines(page)).to_have_text([f"WARNING {MARKUP}", re.compile(r"^metricloss=0\.5")])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == f"WARNING {MARKUP}\n[metric] step=3 rank=0 loss=0.5\n"

    page.get_by_role("link", name="Attempt 1").click()
    expect(lines(page)).to_have_text(["the first attempt"])
    page.goto(f"{page.url.partition('?')[0]}?kind=all&kind=nonsense&host=h1")
    expect(lines(page)).to_have_count(2)


def test_a_script_that_only_prints_its_loss_gets_a_curve(user, console_url, page):
    user.run(user.script("for n in range(1, 5): print(f'step {n * 10} loss={1 / n}')"), "--run-id", "r")
    page.goto(f"{console_url}/runs/r/logs")
    expect(lines(page)).to_have_count(4)
    page.get_by_role("button", name="Create metric").click()
    expect(page.get_by_label("Number after the word")).to_have_value("loss")
    expect(page.locator("#metric-preview")).to_contain_text("0.33333")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="View the chart").click()
    expect(page.locator('.chart[data-metric="log/loss"] figcaption')).to_have_text("0.25step 40")

    page.get_by_role("link", name="Logs", exact=True).click()
    page.get_by_role("button", name="Delete log/loss").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.locator("#log-metrics-none")).to_be_visible()
    assert user.json("log-metrics", "list", "r") == []
