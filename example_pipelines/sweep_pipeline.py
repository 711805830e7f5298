"""Instruments a whole pipeline: each of three learning rates gets a run of its own.

`python example_pipelines/sweep_pipeline.py` runs it on this machine, under KFP's local runner.
For a cluster, name an image that holds kfp and mldiag.
"""

from kfp import dsl, local

from mldiag_kfp import instrument

IMAGE = "python:3.11"


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def fit_line(learning_rate: float) -> float:
    import mldiag
    from mldiag import metrics

    points = [(x / 10, 3 * x / 10) for x in range(-10, 11)]
    slope = 0.0
    with mldiag.run(config={"learning_rate": learning_rate}):  # joins the task's run
        for _ in mldiag.steps(range(50)):
            slope -= learning_rate * sum(2 * (slope * x - y) * x for x, y in points) / len(points)
            loss = sum((slope * x - y) ** 2 for x, y in points) / len(points)
            metrics.record(metrics.LOSS, loss)
    return loss


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def lowest(losses: list) -> float:
    return min(losses)


@instrument(tasks="fit_line")
@dsl.pipeline(name="sweep-pipeline")
def sweep_pipeline() -> float:
    with dsl.ParallelFor([0.01, 0.05, 0.2]) as learning_rate:
        fit = fit_line(learning_rate=learning_rate)
    return lowest(losses=dsl.Collected(fit.output)).output


if __name__ == "__main__":
    local.init(runner=local.SubprocessRunner(use_venv=False), pipeline_root="local_outputs")
    print(f"lowest loss: {sweep_pipeline().output:.3g}")
