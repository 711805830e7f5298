from playwright.sync_api import expect

from mldiag.analysis.performance.accounts import PipelineRunGoodput, RunGoodput
from mldiag.analysis.performance.comparison import Comparison
from mldiag.store.formats.records import Info
from tests.support.console import start_console
from tests.support.stored import Member, console_client
from tests.support.timelines import nightly
from tests.support.user import strict_json

MARKUP = "<img src=x onerror=alert(1)>"


def test_from_the_history_to_a_comparison_a_pin_and_the_goodput(user, page):
    first = nightly(user.store, 1, peak_memory={"host": 2**30})
    nightly(user.store, 2, state="failed")
    nightly(user.store, 3, 0.11)
    last = nightly(user.store, 4, 0.15, info=Info({MARKUP: MARKUP}))
    page.goto(f"{start_console(user)}/runs/{last}")
    page.get_by_role("link", name="History").click()
    expect(page.locator("#history tbody tr")).to_have_count(4)
    expect(page.locator("#history-charts canvas")).to_have_count(4)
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


def test_on_a_slow_link_a_button_works_as_soon_as_it_shows(user, page):
    run = nightly(user.store, 1)
    page.context.new_cdp_session(page).send(
        "Network.emulateNetworkConditions",
        {"offline": False, "latency": 400, "downloadThroughput": -1, "uploadThroughput": -1},
    )
    page.goto(f"{start_console(user)}/runs/{run}/compare", wait_until="commit")
    page.get_by_role("button", name="Pin as the baseline").click()
    expect(page.get_by_role("button", name="Unpin")).to_be_visible()


def test_the_api_gives_the_documented_shapes_within_the_visitors_rights(user):
    base, run, hidden = (
        nightly(user.store, 1),
        nightly(user.store, 2, 0.2),
        nightly(user.store, 1, pipeline="speech"),
    )
    path = f"/api/v1/runs/{run}"
    with console_client(Member("rita", reads=["vision"])) as client:
        schemas = {"comparison": Comparison, "goodput": RunGoodput, "pipeline-goodput": PipelineRunGoodput}
        for route, schema in schemas.items():
            assert set(strict_json(client.get(f"{path}/{route}").text)) == set(schema.__dataclass_fields__)
        assert client.get(f"{path}/comparison").json()["base"]["id"] == base
        assert [each["id"] for each in client.get(f"{path}/history").json()["runs"]] == [run, base]
        refused = [f"{path}/comparison?base={hidden}", f"/runs/{run}/compare?base={hidden}"]
        assert [
            *(client.get(each).status_code for each in refused),
            client.post(f"{path}/pin").status_code,
        ] == [403] * 3
        assert client.get(f"{path}/comparison?base=absent").status_code == 404
    with console_client(Member("eve", edits=["vision"])) as client:
        for method, of, pins in (
            ("POST", base, [False, True]),
            ("DELETE", run, [False, True]),
            ("DELETE", base, [False] * 2),
        ):
            assert client.request(method, f"/api/v1/runs/{of}/pin").is_success
            assert [each["pinned"] for each in client.get(f"{path}/history").json()["runs"]] == pins


def test_history_and_baselines_follow_runs_into_allowed_stores_only(user):
    base, run = (nightly(user.folder / f"day-{night}", night, home=user.store) for night in (1, 2))
    for allowed, found in (([user.folder], base), ([user.folder / "day-2"], None)):
        with console_client(allowed_stores=allowed) as client:
            assert (client.get(f"/api/v1/runs/{run}/comparison").json()["base"] or {}).get("id") == found
