"""Submits a pipeline to Vertex AI. docs/reference/vertex.md names the VERTEX_* variables that it reads."""

import os

from kfp import dsl

from mldiag_kfp.components import vertex_job
from mldiag_kfp.vertex import submit

PLACE = {"project": os.environ["VERTEX_PROJECT"], "location": os.environ["VERTEX_REGION"]}
BUCKET, ACCOUNT = os.environ["VERTEX_BUCKET"], os.environ["VERTEX_SERVICE_ACCOUNT"]
WHEEL = os.environ["VERTEX_MLDIAG_WHEEL"]
TRAINING = """
import mldiag, torch
weights = torch.rand(512, 512)
for step in mldiag.steps(range(300)):
    weights = torch.tanh(weights @ weights)
    mldiag.metrics.record("loss", weights.std())
"""


@dsl.component(base_image="python:3.11")
def warm_up() -> None:
    import mldiag

    for step in mldiag.steps(range(200)):
        mldiag.metrics.record("loss", 1 / (step + 1))


@dsl.pipeline
def vertex_example():
    vertex_job(
        **PLACE,
        staging_bucket=BUCKET,
        image=os.environ["VERTEX_IMAGE"],
        command=["python", "-c", TRAINING],
        service_account=ACCOUNT,
        tensorboard=os.environ["VERTEX_TENSORBOARD"],
        profile="100-110",
        install_from=WHEEL,
    ).after(warm_up())


if __name__ == "__main__":
    plan = {"rules": [{"tasks": "warm_up", "profile": "100-110", "runs": "first of day"}]}
    root = f"{BUCKET}/pipelines"
    submit(
        vertex_example, **PLACE, pipeline_root=root, service_account=ACCOUNT, plan=plan, install_from=WHEEL
    )
