import zipfile

from playwright.sync_api import expect

from tests.support.console import get

LONG_WAIT = {"timeout": 60_000}
JOB = """
    def fetch():
        while not os.path.exists("go"):
            time.sleep(0.1)
    for step in mldiag.steps(range(20)):
        metrics.record("loss", 1 / (step + 1))
    for step in mldiag.steps(range(1)):
        fetch()
        raise OSError(28, "No space left on device", "<img src=x>")
"""


def test_an_open_page_shows_the_hang_and_then_the_verdict_and_gives_the_bundle(user, console_url, page):
    page.goto(f"{console_url}/runs/r")
    quick = {"MLDIAG_HANG_AFTER": "1s", "MLDIAG_SHIP_INTERVAL": "300ms"}
    user.start(user.wrapped(user.script(JOB), "--run-id", "r"), env=quick)
    expect(page.locator("#alerts")).to_contain_text("in fetch (train.py:7)", **LONG_WAIT)
    expect(page.locator("#verdict")).to_be_hidden()
    assert get(f"{console_url}/api/v1/runs/r/verdict").json() is None
    page.click("#stacks summary")
    expect(page.locator("#stacks pre")).to_contain_text("line 7, in fetch")

    (user.folder / "go").touch()
    expect(page.locator("#verdict h2")).to_have_text("Resources exhausted disk_full", **LONG_WAIT)
    expect(page.locator("#verdict pre")).to_contain_text("No space left on device: '<img src=x>'")
    assert get(f"{console_url}/api/v1/runs/r/verdict").json() == user.json("diagnose", "r")

    page.get_by_role("link", name="Support bundle").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download", exact=True).click()
    with zipfile.ZipFile(download.value.path()) as archive:
        contents, *files = archive.namelist()
        assert contents == "CONTENTS.txt"
        expect(page.locator("#bundle td.code")).to_have_text(files)
        assert f"{console_url}/runs/r".encode() in archive.read("error.txt")
    page.goto(console_url)
    expect(page.get_by_text("disk_full: A disk is full")).to_be_visible(**LONG_WAIT)
