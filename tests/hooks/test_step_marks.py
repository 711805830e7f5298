"""Steps from the marks that a script makes for the profiler."""

import pytest

from mldiag import metrics
from tests.hooks.captures import captured, marked
from tests.support.user import warnings_in

MARKS = {
    "jax": "from jax.profiler import StepTraceAnnotation as mark; from jax.numpy import array",
    "tensorflow": """
        import functools, tensorflow as tf
        mark, array = functools.partial(tf.profiler.experimental.Trace, _r=1), tf.constant
        tf.function(lambda: tf.ones(1))()  # TensorFlow's own marks are no steps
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


@pytest.mark.parametrize("framework", MARKS)
def test_the_training_marks_are_steps_and_others_are_phases(user, framework):
    done = user.run(user.script(MARKS[framework], LOOP, prelude=""), "--profile", "101-102")
    run = user.latest()
    assert run.series(metrics.STEP_TIME).steps == list(range(100, 107))
    assert run.series("phase/eval").steps == [0, 100, 101, 102]
    assert (captured(run), marked(run.profiles[0])) == ([(101, 102)], [101, 102])  # and not marked twice
    assert (warnings_in(done.stderr), "phase/forward" in run.metric_names()) == ([], False)
