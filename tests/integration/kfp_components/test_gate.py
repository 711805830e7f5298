"""The gate under the local runner."""

import pytest
from kfp import dsl

from mldiag_kfp import instrument, regression_gate


@dsl.component(base_image="python:3.11", install_kfp_package=False)
def train(seconds: float):
    from mldiag import metrics

    for step in range(30):
        metrics.record("step_time", seconds, step=step)


def test_a_regression_fails_the_pipeline_and_what_follows_does_not_run(user, local_runner):
    @dsl.pipeline(name="nightly")
    def nightly(seconds: float):
        gate = regression_gate(train(seconds=seconds), install_kfp_package=False)
        train(seconds=seconds).after(gate)

    instrument(nightly)(seconds=1.0)
    with pytest.raises(RuntimeError, match="mldiag-gate"):
        instrument(nightly)(seconds=1.2)
    assert [run.task.task for run in user.runs()] == ["train", "train-2", "train"]
