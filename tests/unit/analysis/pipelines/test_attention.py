"""The sentences that begin a pipeline run's report."""

import time

from mldiag.store.formats.records import Event, Info
from tests.support.findings import rank_time
from tests.support.pipeline_runs import TONIGHT, in_airflow, read, running, trained
from tests.support.stored import Writer


def test_the_most_important_comes_first(user):
    trained(user.store, "retried", state="failed")
    trained(user.store, "retried", after=50, number=2)
    trained(user.store, "wasteful", rank_times=[rank_time(input=50, forward=50)])
    trained(user.store, "slow", night=1, info=Info({"workers": 8}))
    trained(user.store, "slow", seconds=0.15, info=Info({"workers": 2}))
    trained(user.store, "diverged", events=[Event("non_finite_loss", TONIGHT, "loss is nan at step 8")])
    running(user.store, "stuck", events=[Event("hang", time.time(), "no step for 5 min")])
    trained(user.store, "broken", state="failed", after=99)
    parent = trained(user.store, "study", children=["a", "b"])
    for child, state in (("a", "failed"), ("b", "succeeded")):
        Writer(user.store, child, parent=parent).end(state)
    found = read(user.store, in_airflow("export", "upstream_failed"))
    assert [each.text for each in found.attention] == [
        "broken failed. The accelerator ran out of memory.",
        "stuck seems to hang: no step for 5 min.",
        "diverged raised an alert: loss is nan at step 8.",
        "slow is 51% slower than its last good run. Changed: config workers 8 → 2.",
        "study had 1 of its 2 child runs fail.",
        "wasteful could be up to 2.0x faster. 50% of a step waits for input.",
        "retried needed a retry. Try 1 failed. The accelerator ran out of memory.",
        "export did not run, because an earlier task failed.",
    ]
    assert found.ended_at is None


def test_a_sweep_gets_one_sentence_for_each_concern_which_names_the_worst(user):
    for index in range(12):
        trained(user.store, "sweep", night=1, index=index)
        state, seconds = ("failed", 0.1) if index < 5 else ("succeeded", 0.2 + 0.1 * (index == 8))
        trained(user.store, "sweep", seconds=seconds, state=state, index=index, info=Info({"lr": index}))
    failed, slower = read(user.store).attention
    assert failed.text == "5 of 12 instances of sweep failed. The accelerator ran out of memory."
    assert slower.text.startswith(
        "7 of 12 instances of sweep are slower than their last good runs. sweep[8] (lr=8) is 3.0x slower"
    )
    assert (failed.tasks, slower.tasks[0]) == ([0, 1, 2, 3, 4], 8)


def test_a_job_that_went_on_after_a_hang_does_not_hang_and_an_earlier_try_raises_no_alert(user):
    events = [Event("hang", time.time() - 9, "no step"), Event("resumed", time.time(), "steps again")]
    running(user.store, "paused", events=events)
    trained(user.store, "cleared", events=events[:1])
    trained(user.store, "cleared", after=50, number=2)
    assert [each.text for each in read(user.store).attention] == [
        "paused raised an alert: no step. It has recovered."
    ]


def test_a_healthy_pipeline_run_says_how_much_could_be_compared(user):
    assert read(user.store).summary == "No task has recorded a run yet."
    for night in (1, 2):
        trained(user.store, "train", night)
        trained(user.store, "evaluate", night)
    found = read(user.store)
    assert (found.attention, found.summary) == (
        [],
        "All 2 tasks succeeded. None is slower than its last good run.",
    )
    trained(user.store, "new")
    assert "2 can be compared with a last good run" in read(user.store).summary
