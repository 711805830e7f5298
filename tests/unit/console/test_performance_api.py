"""The routes for comparisons, goodput, history and pins."""

from mldiag.analysis.performance.comparison import Comparison
from mldiag.analysis.performance.run_goodput import PipelineRunGoodput, RunGoodput
from tests.support.stored import Member, console_client
from tests.support.timelines import nightly
from tests.support.user import strict_json


def test_the_api_gives_the_documented_fields_within_the_users_rights(user):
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
