"""Every route, as made from the app itself, against a user who lacks a right."""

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
