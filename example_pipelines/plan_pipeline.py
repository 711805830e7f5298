"""Applies a plan to a plain pipeline, to profile the first pipeline run of each day and any slowdown.

`python example_pipelines/plan_pipeline.py` runs it on this machine, under KFP's local runner. Add a schedule,
such as `50-60`, to override the plan for that run. For a cluster, name an image with kfp, JAX and mldiag.
"""

import sys

from kfp import dsl, local

from mldiag import Plan, Rule
from mldiag_kfp import instrument

IMAGE = "python:3.11"
PLAN = Plan(
    [Rule("train*", "100-110", runs="first of day"), Rule("train*", "on slowdown for 5")],
    timezone="Europe/Berlin",
    budget={"captures": 3, "size": "500MB"},
)


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def train(steps: int) -> float:
    import jax
    import jax.numpy as jnp

    import mldiag

    inputs = jax.random.normal(jax.random.key(0), (1024, 64))
    targets = inputs @ jnp.linspace(-1, 1, 64)

    @jax.jit
    def train_step(weights):
        loss, gradient = jax.value_and_grad(lambda w: jnp.mean((inputs @ w - targets) ** 2))(weights)
        return weights - 0.01 * gradient, loss

    weights = jnp.zeros(64)
    for _ in mldiag.steps(range(steps)):
        weights, loss = train_step(weights)
        mldiag.metrics.record("loss", loss)
    return float(loss)


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def check(loss: float):
    if not loss < 0.2:
        raise ValueError(f"The loss is still {loss}.")


@instrument(plan=PLAN)
@dsl.pipeline(name="plan-pipeline")
def plan_pipeline(steps: int = 300):
    check(loss=train(steps=steps).output)


if __name__ == "__main__":
    local.init(runner=local.SubprocessRunner(use_venv=False), pipeline_root="local_outputs")
    plan_pipeline(mldiag_profile=" ".join(sys.argv[1:]))
