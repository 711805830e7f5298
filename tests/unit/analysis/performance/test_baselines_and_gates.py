import math
import shutil

import pytest

import mldiag
from mldiag.analysis.performance.gates import instances_for
from mldiag.model.identity import Task
from mldiag.model.margins import parse_margins
from mldiag.store.formats.records import Info
from tests.support.baselines import base_of, gate
from tests.support.console import Bucket
from tests.support.in_process_cli import user as user
from tests.support.stored import Writer, task
from tests.support.timelines import EPOCH, NIGHT, Timeline, nightly


def test_the_last_good_run_is_the_same_tasks_newest_earlier_success(user):
    _, good = nightly(user.store, 1), nightly(user.store, 2)
    nightly(user.store, 3, state="failed")
    nightly(user.store, 3, pipeline="speech")
    nightly(user.store, 3, index=1)
    run, _ = nightly(user.store, 4), nightly(user.store, 5)
    assert base_of(run) == good
    shutil.rmtree(user.store / "tasks")  # as an earlier version left the store
    assert base_of(run) == good


def test_finding_it_does_not_read_the_tasks_other_runs(user):
    ids = [nightly(user.store, night) for night in range(20)]
    bucket = Bucket(user.store)
    assert base_of(ids[-1], store=bucket.uri) == ids[-2]
    assert {path.split("/")[1] for _, path in bucket.requests if path.startswith("runs")} == set(ids[-2:])


def test_iterations_without_numbers_are_told_apart_by_their_config(user):
    def iteration(night, rate):
        of = Task("kfp", "default", "p", f"night-{night}", "fit", None, f"{night}-{rate}")
        return Timeline(user.store, task=of, at=EPOCH + night * NIGHT + rate, info=Info({"lr": rate})).end()

    before, after = ([iteration(night, rate) for rate in range(3)] for night in (1, 2))
    assert list(map(base_of, after)) == before
    gate(after[1], baseline=before[1], worse="loss=1%")  # it has no loss, and so is rejected
    assert [base_of(iteration(3, rate)) for rate in (1, 7)] == [before[1], None]


def test_a_run_with_nothing_to_train_is_skipped_as_a_baseline(user):
    trained = nightly(user.store, 1)
    Timeline(user.store, task=task("vision", pipeline_run="night-2"), at=EPOCH + 2 * NIGHT).end()
    assert base_of(nightly(user.store, 3)) == trained


def test_a_run_that_failed_fails_its_gate_and_a_gate_in_a_mapped_group_judges_its_own(user):
    assert "the run has ended as failed" in gate(nightly(user.store, 1, state="failed")).headline
    ids = [nightly(user.store, 2, index=index) for index in range(2)]
    ids.append(Writer(user.store, task=task("vision", index=2)).run_id)
    runs = list(map(mldiag.open_store().run, ids))
    for index, judged in ((1, ids[1:2]), (None, ids[:2])):
        assert [run.id for run in instances_for(task("vision", index=index), runs)] == judged


def test_the_first_run_passes_and_says_that_it_had_no_baseline(user):
    run = nightly(user.store, 1)
    assert gate(run).headline == "the gate passed: no baseline: no earlier run of vision.train has succeeded"
    found = user.json("compare", run, "--fail-if-slower", "10%")
    assert (found["verdict"], found["step_time_ratio"], found["passed"]) == ("no_baseline", None, True)


def test_a_run_that_failed_the_gate_is_no_baseline_until_it_is_accepted(user):
    first, slow, still = (nightly(user.store, night, s) for night, s in enumerate([0.1, 0.12, 0.12]))
    assert not gate(slow, rejects_as=None).passed and base_of(still) == slow  # it only warned
    assert not gate(slow).passed and gate(slow, "another gate", slower="50%").passed
    assert base_of(still) == first and not gate(still).passed
    assert user.json("baseline", "pin", slow) == {"pinned": slow, "last_good": first}
    assert gate(slow).passed and gate(slow, baseline="last-good").passed and gate(still).passed
    assert base_of(nightly(user.store, 3)) == still


def test_a_slow_drift_is_caught_against_the_pinned_baseline(user):
    ids = [nightly(user.store, night, 0.1 * 1.04**night) for night in range(4)]
    assert all(gate(run).passed for run in ids)
    user.mldiag("baseline", "pin", ids[0])
    assert [gate(run).passed for run in ids] == [True, True, True, False]
    assert f"against the pinned baseline ({ids[0]}): step time +1" in gate(ids[3]).headline
    assert gate(ids[3], baseline="last-good").passed
    assert user.json("baseline", "unpin", ids[3])["pinned"] is None and base_of(ids[3], "pinned") is None


def test_only_a_successful_run_can_be_pinned_and_a_missing_pinned_run_is_an_error(user):
    good, failed = nightly(user.store, 1), nightly(user.store, 2, state="failed")
    assert "Pin one that has succeeded" in user.mldiag("baseline", "pin", failed, check=False).stderr
    user.mldiag("baseline", "pin", good)
    shutil.rmtree(user.store / "runs" / good)
    with pytest.raises(mldiag.StoreError, match="Pin another"):
        gate(failed)


@pytest.mark.parametrize(
    ("margins", "loss", "state"),
    [
        ({"worse": "loss=5%"}, 1.05, "passed"),
        ({"worse": {"loss": "5%"}}, 1.06, "failed"),
        ({"worse": ["loss=0.1"]}, 0.2, "passed"),
        ({"worse": "loss=-0.1"}, 0.2, "failed"),
        ({"worse": "loss=5%"}, math.nan, "failed"),
        ({"worse": "los=+5%"}, 1, "failed"),
        ({"more_memory": "10%"}, 1, "failed"),
        ({"more_memory": " 25 % "}, 1, "passed"),
    ],
)
def test_metrics_and_memory_are_checked_against_their_margins(user, margins, loss, state):
    nightly(user.store, 1, peak_memory={"device": 100})
    (judgement,) = gate(nightly(user.store, 2, loss=loss, peak_memory={"device": 120}), **margins).judgements
    assert [check.state for check in judgement.checks] == [state]


def test_noise_alone_does_not_fail_a_gate_and_a_larger_batch_is_judged_by_the_example(user):
    Timeline(user.store, "base", info=Info({"examples_per_step": 32})).steps([0.1] * 110).end()
    Timeline(user.store, "noisy").steps([0.1] * 100 + [0.25] * 10).end()
    Timeline(user.store, "larger", info=Info({"examples_per_step": 64})).steps([0.19] * 110).end()
    assert "without judging step time" in gate("noisy", baseline="base").headline
    assert gate("larger", baseline="base").judgements[0].checks[0].text.startswith("-5.0%")


@pytest.mark.parametrize(
    ("margins", "message"),
    [
        ({"slower": "10"}, "a percentage"),
        ({"slower": 0.1}, "a percentage"),
        ({"more_memory": "-5%"}, "a percentage"),
        ({"worse": "loss"}, "such as loss=5%"),
        ({"worse": "score=5%"}, r"Write \+5% if it may rise"),
        ({"worse": "reward_loss=5%"}, "which way is worse"),
    ],
)
def test_a_wrong_margin_names_its_fix(margins, message):
    with pytest.raises(mldiag.SettingError, match=message):
        parse_margins(**margins)


def test_the_name_of_a_metric_says_which_way_is_worse():
    names = {"val/Loss": True, "eval_wer": True, "train_acc": False, "top1_accuracy": False, "mAP": False}
    assert {m.name: m.may_rise for m in parse_margins(worse=dict.fromkeys(names, "1%")).worse} == names


def test_the_command_exits_1_when_its_gate_fails_and_2_when_it_is_wrong(user):
    base, run = nightly(user.store, 1), nightly(user.store, 2, 0.12)
    tries = (["--fail-if-slower", "10%"], ["--fail-if-slower", "30%"], [], ["--fail-if-slower", "x"], [run])
    assert [user.mldiag("compare", base, run, *each, check=False).returncode for each in tries] == [
        1,
        0,
        0,
        2,
        2,
    ]


def test_a_run_that_left_no_verdict_gets_its_changes_when_it_is_read(user):
    nightly(user.store, 1, info=Info({"lr": 1}))
    run = nightly(user.store, 2, state="failed", info=Info({"lr": 2}))
    assert "config lr 1 → 2 (since the last good run" in user.mldiag("diagnose", run).stdout
