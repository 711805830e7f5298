"""A point's own step, the order of recording and the training steps are kept apart."""

import re

import pytest

from mldiag import metrics

# The loop; the steps of its loss, whose values count up; the steps that have a time; the run's step.
CASES = {
    "each epoch counts from 0": (
        "for n, i in enumerate([0, 1, 2, 0, 1, 2, 0]): record('loss', n, i)",
        ([0, 1, 2, 0, 1, 2, 0], [1, 2, 3, 4, 5, 6], 6),
    ),
    "each epoch counts from 1": (
        "for n, i in enumerate([1, 2, 1, 2]): record('loss', n, i)",
        ([1, 2, 1, 2], [2, 3, 4], 4),
    ),
    "mldiag.step counts each epoch from 0": (
        "for n, i in enumerate([0, 1, 0, 1, 0]): mldiag.step(i); record('loss', n)",
        ([0, 1, 2, 3, 4], [0, 1, 2, 3], 4),
    ),
    "a validation counts for itself, in a phase": (
        "for e in range(2):\n for b in mldiag.steps(range(3)): record('loss', 3 * e + b)\n"
        " with mldiag.phase('validation'):\n  for i in range(10): record('score', i, 10 * e + 1 + i)",
        ([0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5], 5),
    ),
    "a validation counts for itself, and comes first": (
        "for e in range(3):\n for i in range(10): record('val/loss', i, 10 * e + i)\n"
        " for b in range(3 * e, 3 * e + 3): e < 2 and record('loss', b, b)",
        ([0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5], 5),
    ),
    "a validation's name is in camel case": (
        "for e in range(2):\n for i in range(10): record('valLoss', i, 10 * e + i)\n"
        " for b in range(3 * e, 3 * e + 3): record('loss', b, b)",
        ([0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5], 5),
    ),
    "a series with a plain name counts for itself": (
        "for e in range(2):\n for b in range(3 * e, 3 * e + 3): record('loss', b, b)\n"
        " for i in range(10): record('accuracy', i, 10 * e + i)",
        ([0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5], 5),
    ),
    "a second loss counts for itself": (
        "for e in range(2):\n for b in range(3 * e, 3 * e + 3): record('loss', b, b)\n"
        " for i in range(10): e or record('probe_loss', i, i)",
        ([0, 1, 2, 3, 4, 5], [1, 2, 4, 5], 5),
    ),
    "a second stage has names of its own": (
        "for n in range(3): record('loss', n, n)\nfor n in range(4): record('finetune/loss', n, n)",
        ([0, 1, 2], [1, 2, 5, 6], 6),
    ),
    "batches without a step, and epochs with one": (
        "for e in range(3):\n for b in range(2): record('loss', 2 * e + b)\n record('eval/loss', e, e)",
        ([0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5], 5),
    ),
    "names in calls of their own": (
        "for n in range(4): record('rate', 1, n); record('loss', n, n); record('norm', 1)",
        ([0, 1, 2, 3], [1, 2, 3], 3),
    ),
    "samples in a loop": (
        "for n in mldiag.steps(range(3)): record('loss', n, 64 * (n + 1))",
        ([64, 128, 192], [0, 1, 2], 2),
    ),
    "a resumed loop gives its numbers only to record": (
        "for n in mldiag.steps([0, 1, 2]): record('rate', 1, 800 + n); record('loss', n)",
        ([800, 801, 802], [800, 801, 802], 802),
    ),
    "a rollback": (
        "for n, i in enumerate([0, 1, 2, 3, 2, 3]): record('loss', n, i)",
        ([0, 1, 2, 3, 2, 3], None, 3),
    ),
    "a step that raises": (
        "try:\n for n in mldiag.steps(range(9)): 1 / (3 - n); record('loss', n)\n"
        "except ZeroDivisionError: pass",
        ([0, 1, 2], [0, 1, 2], 3),
    ),
    "a step that breaks": (
        "for n in mldiag.steps(range(9)):\n if n == 3: break\n record('loss', n)",
        ([0, 1, 2], [0, 1, 2], 3),
    ),
}
# Each records a baseline, and then resumes at step 800.
RESUMED = {
    "in a loop": "for n in mldiag.steps(range(800, 803)): pass",
    "with mldiag.step": "for n in range(800, 803): mldiag.step(n)",
    "with record": "for n in range(800, 803): record('loss', 1, n)",
}
OTHERS = {
    "fresh": "record('baseline', 1)\nfor n in (99, 199): record('loss', 1, n)",
    "baseline with steps": "record('val_loss', 1)\n"
    "for n in range(800, 803): metrics.record({'loss': 1, 'val_loss': 1}, step=n)",
    "baseline without steps": "record('val_loss', 1)\n"
    "for n in range(800, 803): record('loss', 1, n); record('val_loss', 1)",
    "baseline and a loop": "record('val_loss', 1)\n"
    "for n in mldiag.steps([800, 801, 802]): record('val_loss', 1, n); record('loss', 1, n)",
    "early value": "for n in mldiag.steps(range(10)): record('loss', n); n == 4 and record('score', 7)",
}


@pytest.fixture
def run_case(record_run):
    codes = {name: code for name, (code, _) in CASES.items()} | OTHERS
    codes |= {name: f"record('baseline', 1)\n{code}" for name, code in RESUMED.items()}
    return lambda name: record_run(codes[name], record=metrics.record)


@pytest.mark.parametrize("name", CASES)
def test_points_read_back_as_recorded_and_only_training_steps_are_timed(run_case, name):
    job = run_case(name)
    (steps, timed, step), run = CASES[name][1], job.run
    loss = run.series("loss")
    assert (loss.steps, loss.values, run.step) == (steps, list(range(len(steps))), step)
    assert (run.last_metrics["loss"], run.last_steps["loss"]) == (len(steps) - 1, steps[-1])
    assert timed in (None, run.series(metrics.STEP_TIME).steps)
    assert job.warnings == []
    if name == "batches without a step, and epochs with one":
        assert "the time between two of them" in run.step_note and run.step_note in job.output
    else:
        assert run.step_note is None


@pytest.mark.parametrize("name", RESUMED)
def test_a_value_before_the_loop_belongs_to_the_step_that_it_resumes_at(run_case, name):
    run = run_case(name).run
    assert (run.series("baseline").steps, run.last_steps["baseline"], run.step) == ([800], 800, 802)


@pytest.mark.parametrize("name", [name for name in OTHERS if name.startswith("baseline")])
def test_the_points_that_follow_a_baseline_are_not_moved_with_it(run_case, name):
    assert run_case(name).run.series("val_loss").steps == [800, 800, 801, 802]


def test_a_job_that_records_seldom_keeps_its_baseline_at_0_and_says_what_its_step_time_assumes(run_case):
    job = run_case("fresh")
    run = job.run
    assert run.series("baseline").steps == [0]
    assert "advances by 100 at a time" in run.step_note and run.step_note in job.output


def test_the_last_line_gives_each_value_its_own_step_and_step_time_its_unit(run_case):
    job = run_case("early value")
    (line,) = [each for each in job.output if f"{job.run.id} succeeded" in each]
    assert "at step 9" in line and "loss=9," in line and "score=7 (step 4)" in line
    assert re.search(r"step_time=[\d.]+ [µm]s \(host-timed\)", line)


@pytest.mark.parametrize("first", [0, 1])
def test_fractions_of_an_epoch_are_a_step_each(record_run, first):
    run = record_run(f"for n in range(9): metrics.record('loss', n, (n + {first}) / 4)").run
    assert (run.series("loss").steps, run.step) == (list(range(9)), 8)
    assert run.series(metrics.STEP_TIME).steps == list(range(1, 9))
