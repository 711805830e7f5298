"""Trains a small JAX network in a pipeline, and profiles steps 100 to 110.

`python example_pipelines/train_pipeline.py` runs it on this machine, under KFP's local runner.
For a cluster, name an image that holds kfp, JAX and mldiag.
"""

from kfp import dsl, local

from mldiag_kfp import instrument

IMAGE = "python:3.11"


@instrument(profile="100-110", run_config={"model": "mlp", "hidden": 128})
@dsl.component(base_image=IMAGE, install_kfp_package=False)
def train(steps: int, learning_rate: float) -> float:
    import jax
    import jax.numpy as jnp

    import mldiag
    from mldiag import metrics

    def loss_of(weights, key):
        inputs = jax.random.normal(key, (256, 16))
        targets = jnp.sin(inputs[:, 0]) + 0.5 * inputs[:, 1]
        return jnp.mean((jnp.tanh(inputs @ weights[0]) @ weights[1] - targets) ** 2)

    @jax.jit
    def train_step(weights, key):
        key, batch_key = jax.random.split(key)
        loss, gradients = jax.value_and_grad(loss_of)(weights, batch_key)
        return jax.tree.map(lambda w, g: w - learning_rate * g, weights, gradients), key, loss

    key, first, second = jax.random.split(jax.random.key(0), 3)
    weights = [jax.random.normal(first, (16, 128)) / 4, jax.random.normal(second, (128,)) / 11]
    for step in mldiag.steps(range(steps)):
        weights, key, loss = train_step(weights, key)
        metrics.record({metrics.LOSS: loss, metrics.LEARNING_RATE: learning_rate})
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.4f}", flush=True)
    return float(loss)


@dsl.component(base_image=IMAGE, install_kfp_package=False)
def check(loss: float):
    if not loss < 0.2:
        raise ValueError(f"The loss is still {loss}.")


@dsl.pipeline(name="train-pipeline")
def train_pipeline(steps: int = 300, learning_rate: float = 0.02):
    check(loss=train(steps=steps, learning_rate=learning_rate).output)


if __name__ == "__main__":
    local.init(runner=local.SubprocessRunner(use_venv=False), pipeline_root="local_outputs")
    train_pipeline()
