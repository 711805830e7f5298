"""Renaming, annotating, tagging, deleting and restoring a run from its header."""

import re

from playwright.sync_api import expect

import mldiag
from tests.support.stored import Writer, task

MARKUP = "<img src=x> & 'a'"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def ask_to_delete(page):
    page.get_by_text("More", exact=True).click()
    button(page, "Delete…").click()
    return page.get_by_role("dialog")


def test_a_run_is_renamed_annotated_and_tagged_with_the_keyboard(user, console_url, page):
    Writer(user.store, "r", tags=["nightly"]).end()
    Writer(user.store, "other").end()
    page.goto(f"{console_url}/runs/r")
    button(page, "Rename").press("Enter")
    page.keyboard.type("latest\n")
    expect(page.locator("#name-form .alert")).to_contain_text("Choose another")
    page.keyboard.press("Escape")
    button(page, "Rename").press("Enter")
    page.keyboard.type(f"{MARKUP}\n")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page).to_have_title(re.compile(re.escape(MARKUP)))
    expect(button(page, "Rename")).to_be_focused()

    button(page, "Add a tag").press("Enter")
    page.keyboard.type("a&b=c, #2\n")
    expect(page.locator("#run-tags a")).to_have_text(["#2", "a&b=c", "nightly"])
    button(page, "Remove the tag nightly").press("Enter")
    expect(page.locator("#run-tags a")).to_have_text(["#2", "a&b=c"])
    button(page, "Add a note").press("Enter")
    page.keyboard.type(f"first\n{MARKUP}")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#run-note .text")).to_have_text(f"first {MARKUP}")
    run = user.runs()[-1]
    assert (run.name, run.tags, run.note) == (MARKUP, ["#2", "a&b=c"], f"first\n{MARKUP}")

    page.get_by_role("link", name="a&b=c").click()
    expect(page.get_by_role("link", name=MARKUP)).to_be_visible()
    expect(page.get_by_role("link", name="other", exact=True)).to_have_count(0)


def test_typing_survives_a_refresh_and_anothers_note_is_shown_before_it_is_replaced(user, console_url, page):
    writer = Writer(user.store, "r")
    page.goto(f"{console_url}/runs/r")
    button(page, "Add a note").click()
    page.keyboard.type("mi")
    mldiag.open_store().edit("r", note="theirs")
    writer.end()
    expect(page.locator("#ending")).to_contain_text("succeeded")
    page.keyboard.type("ne")
    button(page, "Save").click()
    expect(page.locator("#note-form q")).to_have_text("theirs")
    expect(page.get_by_role("textbox", name="Note")).to_have_value("mine")
    assert user.latest().note == "theirs"
    button(page, "Save").click()
    expect(page.locator("#run-note .text")).to_have_text("mine")


def test_a_run_is_deleted_and_restored_and_a_running_one_is_refused(user, console_url, page):
    writer = Writer(user.store, "r", children=["child"])
    Writer(user.store, "child", parent="r").end()
    page.goto(f"{console_url}/runs/r")
    dialog = ask_to_delete(page)
    expect(dialog.get_by_role("alert")).to_contain_text("It is still running")
    expect(button(dialog, "Delete")).to_be_disabled()
    button(dialog, "Cancel").click()
    writer.end()
    expect(page.locator("#ending")).to_contain_text("succeeded")

    expect(ask_to_delete(page)).to_contain_text("It and its 1 child run leave every list")
    expect(button(dialog, "Delete")).to_be_enabled()
    assert len(user.runs()) == 2
    button(dialog, "Delete").click()
    expect(page.locator("#run-deleted")).to_contain_text(re.compile("deleted it on .* restored until", re.S))
    expect(button(page, "Rename")).to_have_count(0)
    assert user.runs() == []
    button(page, "Restore").click()
    expect(button(page, "Rename")).to_be_focused()
    assert len(user.runs()) == 2


def test_a_viewer_reads_the_header_on_a_phone_and_has_no_controls(user, viewer, console_url, page):
    Writer(user.store, "r", task=task("vision")).end()
    store = mldiag.open_store()
    store.edit("r", name="n" * 200, note="w" * 500, add_tags=[f"{n}".rjust(64, "t") for n in range(5)])
    store.delete("r")
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(f"{console_url}/runs/r/history")
    expect(page.locator("#run-deleted")).to_be_visible()
    expect(button(page, "Restore")).to_have_count(0)
    store.restore("r")
    page.reload()
    expect(page.locator("#run-tags a")).to_have_count(5)
    expect(page.locator("#heading button, #run-note button, #heading form")).to_have_count(0)
    page.get_by_text("More", exact=True).click()
    expect(page.get_by_role("link", name="Support bundle")).to_be_visible()
    assert page.evaluate("document.querySelector('main').scrollWidth") <= 390
