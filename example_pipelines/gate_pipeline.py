"""Trains twice, the second time with a slow data loader, which a gate reports as a regression.

`python example_pipelines/gate_pipeline.py` runs it on this machine, under KFP's local runner.
For a cluster, name an image that holds kfp and mldiag, and leave out `on_regression` to fail the pipeline.
"""

from kfp import dsl, local

from mldiag_kfp import instrument, regression_gate

IMAGE = "python:3.11"


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def fit_line(loader_delay: float):
    import time

    import mldiag
    from mldiag import metrics

    def batches():
        points = [(x / 10_000, 3 * x / 10_000) for x in range(-10_000, 10_001)]
        for _ in range(100):
            time.sleep(loader_delay)
            yield points

    slope = 0.0
    with mldiag.run(config={"loader_delay": loader_delay, "examples_per_step": 20_001}):
        for batch in mldiag.steps(batches()):
            slope -= 0.05 * sum(2 * (slope * x - y) * x for x, y in batch) / len(batch)
            metrics.record(metrics.LOSS, sum((slope * x - y) ** 2 for x, y in batch) / len(batch))


@instrument
@dsl.pipeline(name="gate-pipeline")
def gate_pipeline(loader_delay: float = 0.0):
    fit = fit_line(loader_delay=loader_delay)
    regression_gate(
        fit,
        slower="10%",
        worse={"loss": "5%"},
        on_regression="warn",
        base_image=IMAGE,
        install_kfp_package=False,
    )


if __name__ == "__main__":
    local.init(runner=local.SubprocessRunner(use_venv=False), pipeline_root="local_outputs")
    gate_pipeline()
    gate_pipeline(loader_delay=0.02)
