"""The routes of a pipeline run, and the time axis of its page."""

import time

import mldiag
from mldiag.console.pipeline_run.axis import TimeAxis
from mldiag.model.identity import Task
from mldiag.store.formats.records import Event
from tests.support.pipeline_runs import PAGE, running, trained
from tests.support.stored import Member, Writer, console_client

API = f"/api/v1{PAGE}"


def test_rights_are_checked_even_when_another_user_has_filled_the_cache(user):
    run_id = running(user.store, "classified").run_id
    visitor = Member("eve", reads=["vision"])
    with console_client(visitor) as client:
        assert "classified" in client.get(API).text
        assert client.post(f"{API}/profiles", json={}).status_code == 403
        visitor.may_read = lambda pipeline: False
        for path in (API, PAGE, f"/runs/{run_id}/pipeline", f"/api/v1/runs/{run_id}/pipeline", f"{PAGE}x"):
            answer = client.get(path)
            assert (answer.status_code, "classified" in answer.text) == (403, False), path
    assert mldiag.open_store().run(run_id).profiles == []


def test_profiling_takes_steps_where_there_are_any_and_says_why_it_leaves_a_task_out(user):
    trained(user.store, "done")
    stepping = running(user.store, "stepping", step=5).run_id
    running(user.store, "stuck", step=5, events=[Event("hang", time.time(), "no step")])
    with console_client(Member("eve", edits=["vision"])) as client:

        def profile(**body):
            answer = client.post(f"{API}/profiles", json=body).json()
            return {each["title"]: (bool(each["session"]), each["message"]) for each in answer["tasks"]}

        assert client.post(f"{API}/profiles", json={"steps": 3, "duration": "2s"}).status_code == 400
        assert profile() == {
            "stepping": (True, "Requested a capture of 5 steps."),
            "stuck": (True, "Requested a capture of 2s, since it is not making steps."),
        }
        running(user.store, "late")
        assert profile(duration="1min") == {
            **dict.fromkeys(("stepping", "stuck"), (False, "A capture is under way already.")),
            "late": (True, "Requested a capture of 1min."),
        }
    run = mldiag.open_store().run(stepping)
    assert [request.steps for request in run.source.requests("a1")] == [5]


def test_any_name_survives_the_address_and_stays_text(user):
    odd = Task("kfp", "a/b", "<i>p</i>", "2026/01 %41 ~?#", "<script>_t")
    run_id = Writer(user.store, task=odd).end("failed", 1).run_id
    Writer(user.store, "alone").end()
    with console_client() as client:
        page = client.get(f"/runs/{run_id}/pipeline")
        assert "/pipelines/kfp/" in page.url.path and "1 failed" in page.text
        assert "<i>" not in page.text and "<script>" not in page.text
        assert client.get(f"/api/v1{page.url.path}").json()["pipeline_run"] == odd.pipeline_run
        assert client.get("/runs/alone/pipeline").status_code == 400


def test_the_axis_keeps_a_short_pause_and_cuts_a_long_one():
    whole = TimeAxis([(1000, 1100), (1200, 1400)])
    assert ([whole.place(at) for at in (0, 1100, 1400, 9999)], whole.cuts) == ([0, 25, 100, 100], [])
    assert whole.ticks == [(0, "0 s"), (30, "2 min"), (60, "4 min"), (90, "6 min")]
    cleared = TimeAxis([(0, 100), (86500, 86600)])
    assert [cleared.place(at) for at in (100, 86500, 86600)] == [48, 52, 100]
    assert cleared.cuts == [(48, 4, "24 h 0 min")]
    assert TimeAxis([]).place(5) == 100 and TimeAxis([(5, 5)]).place(5) == 0
