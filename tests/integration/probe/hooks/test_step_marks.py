"""Steps from the marks that a script makes for the profiler."""

import pytest

from mldiag import metrics
from tests.integration.probe.hooks.captures import captured, marked, phase_edges
from tests.support.scenarios import run_scenarios, scenario
from tests.support.user import warnings_in

MARKS = {
    "jax": "from jax.profiler import StepTraceAnnotation as mark; from jax.numpy import array",
    "tensorflow": """
        import functools, tensorflow as tf
        mark, array = functools.partial(tf.profiler.experimental.Trace, _r=1), tf.constant
        tf.function(lambda: tf.ones(1))()  # TensorFlow's own marks are not steps
    """,
}
LOOP = """
    import sys
    clock = sys.modules["mldiag.probe.current"].recorder.clock
    assert not clock.annotated
    with mark("eval", step_num=0):
        pass
    for step in range(100, 103):
        with mark("train", step_num=step if step > 100 else array(step)):
            with mark("forward", step_num=0):
                array(1.0) + step
        with mark("eval", step_num=step * 7):
            pass
    for epoch in range(2):
        for step in range(2):
            with mark("train", step_num=step):
                pass
    assert clock.annotated
"""


ACCUMULATES = """
    for step, batches in enumerate([3, 3, 3, 2, 3, 3]):
        for _ in range(batches):
            with mark("train", step_num=step):
                array(1.0) + step, time.sleep(0.02)
"""
EVALUATES_FIRST = """
    for step in range(4):
        for name in ("eval_on_train", "{}"):
            with mark(name, step_num=step):
                pass
"""
RAISES = """
    for step in range(9):
        with mark("train", step_num=step):
            1 / (3 - step)
"""
TRAINING_NAMES = ("train", "value_update")

shares_jobs = pytest.mark.xdist_group("probe-step-marks")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    scenarios = {
        "accumulates": scenario(ACCUMULATES, profile="1-2, 4"),
        **{name: scenario(EVALUATES_FIRST.format(name)) for name in TRAINING_NAMES},
        "raises": scenario(RAISES, state="failed"),
    }
    return run_scenarios(tmp_path_factory, MARKS["jax"], scenarios)


@pytest.mark.parametrize("framework", MARKS)
def test_the_training_marks_are_steps_and_others_are_phases(user, framework):
    done = user.run(user.script(MARKS[framework], LOOP, prelude=""), "--profile", "101-102")
    run = user.latest()
    assert run.series(metrics.STEP_TIME).steps == list(range(100, 107))
    assert run.series("phase/eval").steps == [100, 100, 101, 102]
    assert (captured(run), marked(run.profiles[0])) == ([(101, 102)], [101, 102])  # and not marked twice
    assert (warnings_in(done.stderr), "phase/forward" in run.metric_names()) == ([], False)
    assert phase_edges(run.profiles[0]) == (1, 1)


@shares_jobs
def test_marks_in_a_row_with_one_number_are_one_step(jobs):
    run = jobs["accumulates"].run
    times = run.series(metrics.STEP_TIME)
    assert times.steps == list(range(6)) and min(times.values) >= 0.04
    assert captured(run) == [(1, 2), (4, 4)]
    assert list(map(marked, run.profiles)) == [[1] * 3 + [2] * 3, [4] * 3]


@shares_jobs
@pytest.mark.parametrize("training", TRAINING_NAMES)
def test_an_evaluation_with_train_in_its_name_is_not_taken_for_training(jobs, training):
    run = jobs[training].run
    assert (run.series(metrics.STEP_TIME).steps, run.step) == ([0, 1, 2, 3], 3)
    assert run.series("phase/eval_on_train").steps == [0, 1, 2]


@shares_jobs
def test_a_mark_whose_block_raises_is_not_timed(jobs):
    assert jobs["raises"].run.series(metrics.STEP_TIME).steps == [0, 1, 2]
