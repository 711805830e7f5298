"""The routes that edit, delete and restore runs."""

import pytest

from mldiag.store.catalog import Store
from tests.support.stored import Member, Writer, console_client, task

TRAIN, SECRET = task("vision"), task("payroll")


@pytest.fixture
def store(tmp_path):
    for each in (TRAIN, SECRET):
        Writer(tmp_path / "store", task=each).end()
    return tmp_path / "store"


def listed(client):
    return {run["id"] for run in client.get("/api/v1/runs").json()["runs"]}


def change(client, *runs, **body):
    return client.post("/api/v1/run-edits", json={"runs": runs, **body})


def test_an_edit_is_stored_with_its_author_and_shown_at_once(store):
    with console_client(Member("ann", edits=["vision"]), store=store) as client:
        body = {"name": " best so far ", "note": "one\r\ntwo", "add_tags": ["b", "a"]}
        saved = client.patch(f"/api/v1/runs/{TRAIN.run_id}", json=body).json()
        expected = {"name": "best so far", "recorded_name": TRAIN.run_name, "note": "one\ntwo"}
        assert saved == {"id": TRAIN.run_id, **expected, "tags": ["a", "b"]}
        assert saved.items() <= client.get(f"/api/v1/runs/{TRAIN.run_id}").json().items()
    assert {fact.by for fact in Store(str(store)).run("best so far").source.edits.facts} == {"ann"}


@pytest.mark.parametrize("field", ["name", "note"])
def test_a_text_that_someone_else_has_changed_is_not_overwritten(store, field):
    with console_client(store=store) as client:
        address = f"/api/v1/runs/{TRAIN.run_id}"
        previous = {f"previous_{field}": client.get(address).json()[field]}
        assert client.patch(address, json={field: "theirs", **previous}).status_code == 200
        assert client.patch(address, json={field: "theirs", **previous}).status_code == 200  # a repeat
        refused = client.patch(address, json={field: "mine", "add_tags": ["x"], **previous})
        assert (refused.status_code, refused.json()["details"]) == (409, ["theirs"])
        assert (client.get(address).json()[field], client.get(address).json()["tags"]) == ("theirs", [])


def test_deleted_runs_leave_the_list_at_once_and_come_back(store):
    Writer(store, "busy")
    with console_client(store=store) as client:
        everything = listed(client)
        answer = change(client, TRAIN.run_id, "busy", "unknown", deleted=True).json()
        assert answer["changed"] == [TRAIN.run_id]
        assert [each["id"] for each in answer["refused"]] == ["busy", "unknown"]
        assert "still running" in answer["refused"][0]["message"]
        assert listed(client) == everything - {TRAIN.run_id}
        details = client.get(f"/api/v1/runs/{TRAIN.run_id}").json()
        assert (details["deleted_by"], details["deleted_at"] > 0) == ("tester", True)
        assert "Restore it" in change(client, TRAIN.run_id, add_tags=["x"]).json()["refused"][0]["message"]
        assert change(client, TRAIN.run_id, deleted=False).json()["changed"] == [TRAIN.run_id]
        assert listed(client) == everything


def test_a_viewer_changes_nothing_and_learns_nothing_of_other_pipelines(store):
    with console_client(Member("vic", reads=["vision"]), store=store) as client:
        assert client.patch(f"/api/v1/runs/{TRAIN.run_id}", json={"note": "x"}).status_code == 403
        assert change(client, TRAIN.run_id, deleted=True).status_code == 403
        answer = change(client, TRAIN.run_id, SECRET.run_id, "unknown", add_tags=["x"])
        own, hidden, unknown = answer.json()["refused"]
        assert "right to edit" in own["message"]
        assert hidden["message"] == unknown["message"] and "payroll" not in answer.text
    assert not list(store.rglob("*.edit"))


def test_a_run_cannot_take_another_pipelines_run_with_it_by_naming_it_as_a_child(store):
    Writer(store, "theirs", task=SECRET, parent="mine").end()
    Writer(store, "mine", task=TRAIN, children=[SECRET.run_id, "theirs"]).end()
    with console_client(Member("ann", edits=["vision"]), store=store) as client:
        assert change(client, "mine", deleted=True).json()["changed"] == ["mine"]
    assert [run.id for run in Store(str(store)).runs(deleted=True)] == ["mine"]


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"add_tags": ["x"], "deleted": True},
        {"add_tags": ["x"], "remove_tags": ["x"]},
        {"add_tags": ["x" * 65]},
        {"tags": ["x"]},
        {"runs": ["a"] * 501, "deleted": True},
    ],
)
def test_a_wrong_request_changes_nothing(store, body):
    with console_client(store=store) as client:
        assert client.post("/api/v1/run-edits", json={"runs": [TRAIN.run_id], **body}).status_code == 400
    assert not list(store.rglob("*.edit"))


def test_children_show_their_parents_new_name_unless_it_is_unreadable(store):
    Writer(store, "child", parent=TRAIN.run_id, parent_name="recorded", task=TRAIN).end()
    Writer(store, "stranger", parent=SECRET.run_id, parent_name="claimed", task=TRAIN).end()
    with console_client(store=store) as client:
        for each in (TRAIN, SECRET):
            client.patch(f"/api/v1/runs/{each.run_id}", json={"name": f"new {each.pipeline}"})
    with console_client(Member("ann", reads=["vision"]), store=store) as client:
        found = {run["id"]: run["parent_name"] for run in client.get("/api/v1/runs").json()["runs"]}
        groups = client.get("/api/v1/run-groups?by=sweep").json()["groups"]
    assert (found["child"], found["stranger"]) == ("new vision", "claimed")
    assert {group["name"] for group in groups} == {"new vision · nightly", "claimed · nightly"}
