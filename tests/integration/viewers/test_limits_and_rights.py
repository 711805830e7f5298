"""Who may see and change an instance, and how many a user may have."""

import contextlib

import pytest

from mldiag.console.api.instances import InstanceLimitProblem, InstanceList
from mldiag.console.auth.principals import Principal
from tests.support.console import curve
from tests.support.instance_records import records
from tests.support.instances import finished, viewers_in
from tests.support.stored import Member, Writer, console_client, task
from tests.support.user import wait_for

API = "/api/v1/instances"


@pytest.fixture
def client_of():
    with contextlib.ExitStack() as stack:
        yield lambda principal, **settings: stack.enter_context(console_client(principal, **settings))


def test_viewing_needs_every_pipeline_and_changing_needs_more(user, client_of):
    runs = [finished(user.store, task=task(pipeline)).run_id for pipeline in ("vision", "speech")]
    both = ["vision", "speech"]
    owner, reader = (
        client_of(Member("ada", reads=both)),
        client_of(Member("bob", reads=both, edits=["vision"])),
    )
    editor, stranger = client_of(Member("eve", edits=both)), client_of(Member("sam", edits=["vision"]))

    assert stranger.post(API, json={"runs": runs}).status_code == 403
    started = owner.post(API, json={"runs": runs, "duration": "90min"}).json()
    this, viewer = f"{API}/{started['id']}", f"/{started['url']}"
    assert (started["owner"], started["state"], started["duration"]) == ("ada", "running", 5400)

    assert stranger.get(API).json()["instances"] == []
    refused = [
        stranger.get(viewer + path) for path in ("", "index.js", "data/runs", "data/plugin/profile/runs")
    ]
    refused += [stranger.get(this), stranger.patch(this, json={"state": "running"}), stranger.delete(this)]
    assert [answer.status_code for answer in refused] == [403] * 4 + [404] * 3
    assert not any(str(user.store) in answer.text or "speech" in answer.text for answer in refused)

    listed = InstanceList.model_validate(reader.get(API).json(), strict=True)
    assert [(each.id, each.may_change) for each in listed.instances] == [(started["id"], False)]
    assert (listed.limit, listed.owned) == (5, 0) and 0 < listed.instances[0].seconds_left < 5400
    assert len(curve(viewer, get=reader.get)) == 2
    changes = [reader.patch(this, json=change) for change in ({"state": "stopped"}, {"duration": 60})]
    assert [answer.status_code for answer in (*changes, reader.delete(this))] == [403] * 3

    for wrong in ({"duration": 0}, {"duration": "8d"}, {"duration": "soon"}, {"state": "paused"}, {"x": 1}):
        assert owner.patch(this, json=wrong).status_code == 400, wrong
    assert owner.patch(this, json={"duration": 7200}).json()["duration"] == 7200
    assert editor.patch(this, json={"state": "stopped"}).json()["reason"] == "asked"
    assert viewers_in(user.folder) == []
    assert reader.get(f"{viewer}data/runs").status_code == 410  # an open tab does not undo a stop
    again = reader.patch(this, json={"state": "running"}).json()
    assert (again["id"], again["owner"], again["state"], again["duration"]) == (
        started["id"],
        "ada",
        "running",
        7200,
    )
    assert list(curve(viewer, get=reader.get).values()) == [{7: 0.5}] * 2
    assert client_of(Principal("root")).delete(this).json() == {"id": started["id"]}
    assert records(user.folder) == viewers_in(user.folder) == []
    assert list((user.folder / "xdg/cache/mldiag/viewers").iterdir()) == []


def test_a_run_that_gains_another_pipelines_attempt_closes_before_that_shows(user, client_of):
    run_id = Writer(user.store, task=task("vision")).record([7], {"loss": [0.5]}).run_id
    reader = client_of(Member("ada", reads=["vision"]), viewers_per_user=1)
    viewer = reader.get(f"/runs/{run_id}/tensorboard").url.path
    finished(user.store, run_id, task=task("speech"), attempt="foreign")

    def closed():
        answer = reader.get(f"{viewer}data/runs")
        assert "foreign" not in answer.text
        return answer.status_code == 403

    wait_for(closed)
    assert reader.get(API).json()["instances"] == []

    # It still takes up its owner's room, so she may delete it, and learns nothing of it.
    other = finished(user.store, task=task("vision", "other")).run_id
    full = reader.post(API, json={"runs": [other]})
    (offered,) = full.json()["instances"]
    assert offered["runs"] == [] and run_id not in full.text + reader.get(f"/runs/{other}/tensorboard").text
    assert reader.delete(f"{API}/{offered['id']}").status_code == 200


def test_at_the_limit_the_api_offers_the_users_own_and_goes_on_after_a_deletion(user, client_of):
    for run_id in ("first", "second"):
        finished(user.store, run_id)
    Writer(user.store, "silent").print("no metrics\n").end()
    ada, bob = (client_of(Principal(name, is_admin=False), viewers_per_user=1) for name in ("ada", "bob"))

    assert "has stored no metrics" in ada.get("/runs/silent/tensorboard").text  # and it takes no room
    first = ada.post(API, json={"runs": ["first"]}).json()
    full = ada.post(API, json={"runs": ["second"]})
    offer = InstanceLimitProblem.model_validate(full.json())
    assert full.status_code == 409 and [each.id for each in offer.instances] == [first["id"]]
    assert "You have 1 TensorBoard instance, and the limit is 1" in offer.message

    second = bob.post(API, json={"runs": ["second"]}).json()
    assert ada.post(API, json={"runs": ["second"]}).json()["id"] == second["id"]  # looking takes no room
    bob.delete(f"{API}/{second['id']}")
    ada.delete(f"{API}/{first['id']}")
    assert ada.post(API, json={"runs": ["second"]}).json()["owner"] == "ada"
    for wrong, status in [
        ({}, 400),
        ({"runs": ["first"], "pipeline_run_of": "first"}, 400),
        ({"runs": ["x"]}, 404),
    ]:
        assert ada.post(API, json=wrong).status_code == status
