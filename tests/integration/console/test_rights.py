"""Every route, as made from the app itself, against a user who lacks a right."""

from fastapi.testclient import TestClient

import mldiag
from mldiag.console.app import create_app
from mldiag.settings import load_console_settings, load_settings
from tests.support.instance_records import records
from tests.support.listing import ids
from tests.support.routes import SECRET, guarded_run, requests_about
from tests.support.stored import Member, Writer, console_client, task


def test_no_route_reveals_a_pipeline_that_the_user_may_not_read(user):
    hidden = guarded_run(user.store, task("speech")).run_id
    own = Writer(user.store, task=task("vision")).end().run_id
    with console_client(Member("eve", edits=["vision"])) as client:
        assert ids(client) == [own]
        for method, path, options in requests_about(hidden):
            answer = client.request(method, path, **options)
            assert SECRET not in answer.text and answer.status_code < 500, path
            assert hidden not in path or not answer.is_success, path
    assert records(user.folder) == []


def test_the_same_requests_do_show_it_to_a_reader_and_change_nothing(user):
    shown = guarded_run(user.store, task("speech")).run_id
    before = {path: path.stat().st_mtime_ns for path in user.store.rglob("*")}
    with console_client(Member("rita", reads=["speech"])) as client:
        ids(client)
        requests = [each for each in requests_about(shown) if not each[1].endswith("/tensorboard")]
        revealing = {
            path for method, path, given in requests if SECRET in client.request(method, path, **given).text
        }
        run = f"/api/v1/runs/{shown}"
        changes = [
            client.post(f"{run}/profiles", json={"steps": 5}),
            client.post(f"{run}/log-metrics", json={"name": "lines"}),
            client.delete(f"{run}/log-metrics/lines"),
        ]
    assert {"/api/v1/runs", run, f"{run}/logs", f"{run}/export", f"/runs/{shown}/charts"} <= revealing
    assert [answer.status_code for answer in changes] == [403] * 3
    assert before == {path: path.stat().st_mtime_ns for path in user.store.rglob("*")}


def test_runs_that_share_a_sweep_and_a_name_tell_nothing_of_each_other_across_pipelines(user):
    speech, vision = task("speech", f"{SECRET}-task"), task("vision")
    hidden = Writer(user.store, task=speech, name="same", config={"sweep": "s", "lr": 2, SECRET: 1})
    hidden.record([0], {"loss": [0.1], SECRET: [1]}).end("failed", 1, SECRET)
    for index in (0, 1):
        config = {"sweep": "s", "lr": 1, "depth": index}
        Writer(user.store, task=task("vision", index=index), name="same", config=config).end()
    gone = Writer(user.store, task=task("speech", "gone"), name=SECRET).end().run_id
    mldiag.open_store().edit(hidden.run_id, note=SECRET, add_tags=[SECRET])
    mldiag.open_store().delete(gone)
    searches = ("runs?deleted=true", "run-fields?deleted=true", "run-groups?by=sweep&best=loss")
    searches += ("exports/runs?deleted=true", "pipeline-costs?kind=cause&name=unknown")
    requests = [*requests_about(hidden.run_id, task=speech), *requests_about("none", task=vision)]
    requests = [each for each in requests if each[0] == "GET" and not each[1].endswith("tensorboard")]
    requests += [("GET", f"/api/v1/{each}", {}) for each in searches]
    user_now = [Member("rita", reads=["speech", "vision"])]

    async def admit(_):
        return user_now[0]

    # One console serves both, so that the second user meets what was cached for the first.
    with TestClient(create_app(load_settings(), load_console_settings(), admit)) as client:
        ids(client)
        revealing = {path for _, path, given in requests if SECRET in client.get(path, **given).text}
        assert {"/api/v1/exports/runs", "/api/v1/pipelines/airflow/default/speech/runs/nightly"} <= revealing
        user_now[0] = Member("eve", edits=["vision"])
        for _, path, given in requests:
            answer = client.get(path, **given)
            assert SECRET not in answer.text and answer.status_code < 500, path
            assert "/speech" not in path or answer.status_code == 403, path
            assert "speech" in str(answer.url) or "speech" not in answer.text, path
        assert {run["label"] for run in client.get("/api/v1/runs").json()["runs"]} == {"depth=0", "depth=1"}
        assert client.get("/api/v1/sweep").json()["total"] == 2


def test_no_route_takes_a_change_from_another_site(user):
    run_id = guarded_run(user.store, speech := task("speech")).run_id
    with console_client() as client:
        for method, path, options in requests_about(run_id, task=speech):
            if method not in ("GET", "HEAD"):
                answer = client.request(method, path, headers={"Origin": "https://other.example"}, **options)
                assert (answer.status_code, "another site" in answer.text) == (403, True), path
