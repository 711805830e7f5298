from playwright.sync_api import expect

from mldiag.store.formats.records import Info
from tests.support.timelines import nightly

MARKUP = "<img src=x onerror=alert(1)>"


def test_from_the_history_to_a_comparison_a_pin_and_the_goodput(user, console_url, page):
    first = nightly(user.store, 1, peak_memory={"host": 2**30})
    nightly(user.store, 2, state="failed")
    nightly(user.store, 3, 0.11)
    last = nightly(user.store, 4, 0.15, info=Info({MARKUP: MARKUP}))
    page.goto(f"{console_url}/runs/{last}")
    page.get_by_role("link", name="History").click()
    expect(page.locator("#history tbody tr")).to_have_count(4)
    expect(page.locator("#history-charts canvas")).to_have_count(4)
    expect(page.locator("#history-charts .u-legend").first).to_contain_text("151 ms")
    expect(page.locator("#history-charts .u-legend").last).to_contain_text("unknown")

    page.locator("#history tbody tr").last.get_by_role("link", name="Compare").click()
    expect(page.locator("#comparison")).to_contain_text("no earlier run of vision.train has succeeded")
    page.get_by_role("button", name="Pin as the baseline").click()
    expect(page.get_by_role("button", name="Unpin")).to_be_visible()
    assert user.json("baseline", "show", last)["pinned"] == first

    page.goto(page.url.replace(first, last))
    expect(page.locator("#comparison")).to_contain_text("step time +3")
    page.select_option("select", "pinned")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#comparison h2")).to_contain_text("Slower")
    expect(page.locator("#comparison strong")).to_contain_text(f"config {MARKUP} added")
    assert page.url.endswith("?base=pinned") and page.locator("main img").count() == 0

    page.get_by_role("link", name="Goodput").click()
    expect(page.locator("#goodput h2")).to_contain_text("of 35 s went into productive steps")
    expect(page.locator("#pipeline-goodput")).to_contain_text("vision.train")


def test_on_a_slow_link_a_button_works_as_soon_as_it_shows(user, console_url, page):
    run = nightly(user.store, 1)
    page.context.new_cdp_session(page).send(
        "Network.emulateNetworkConditions",
        {"offline": False, "latency": 400, "downloadThroughput": -1, "uploadThroughput": -1},
    )
    page.goto(f"{console_url}/runs/{run}/compare", wait_until="commit")
    page.get_by_role("button", name="Pin as the baseline").click()
    expect(page.get_by_role("button", name="Unpin")).to_be_visible()
