"""The page of instances and the choice at the limit, in Chromium."""

from playwright.sync_api import expect

from tests.support.browser import wait_for_curve
from tests.support.console import start_console
from tests.support.instance_records import records
from tests.support.instances import viewers_in
from tests.support.stored import Writer


def test_an_instance_is_started_replaced_at_the_limit_changed_stopped_and_deleted(user, page):
    for name, loss in (("first", 1), ("second", 2)):
        Writer(user.store, name).record([0, 7], {"loss": [9, loss]}).end()
    url = start_console(user, env={"MLDIAG_VIEWERS_PER_USER": "1"})
    page.goto(f"{url}/instances")
    expect(page.locator("#none")).to_contain_text("No TensorBoard yet")

    page.goto(f"{url}/runs/first")
    # Read within the click: the page is on its way to TensorBoard right after it.
    shown = page.get_by_role("link", name="View TensorBoard").evaluate(
        "link => (link.click(), document.querySelector('dialog[open]').innerText)"
    )
    assert f"{user.store}/runs/first/tensorboard" in shown
    assert wait_for_curve(page) == {"a1": (7, 1)}

    page.goto(f"{url}/runs/second/tensorboard")
    expect(page.locator("#notice")).to_contain_text("the limit is 1")
    expect(page.get_by_role("radio", name="first")).to_be_checked()
    page.get_by_role("button", name="Delete it and go on").click()
    assert wait_for_curve(page) == {"a1": (7, 2)}

    page.goto(f"{url}/instances")
    (instance,), cells = records(user.folder), page.locator("#tensorboard tbody td")
    directory = f"{user.store}/runs/second/tensorboard"
    expect(cells).to_contain_text([directory, instance.owner, "running", "of 4 h"])
    page.get_by_role("button", name="Duration second").press("Enter")
    page.keyboard.type("9999")
    expect(page.locator("#duration output")).to_contain_text("Choose 7 days or less.")
    expect(page.get_by_role("button", name="Save")).to_be_disabled()
    page.get_by_label("After").fill("1.5")
    page.keyboard.press("Enter")
    expect(cells.nth(3)).to_contain_text("of 1 h 30 min")
    assert records(user.folder)[0].duration == 5400

    page.get_by_role("button", name="Stop second").click()
    expect(cells.nth(2)).to_contain_text("It was stopped")
    assert viewers_in(user.folder) == []
    page.get_by_role("button", name="Delete second").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.locator("#none")).to_be_visible()
    assert records(user.folder) == []
