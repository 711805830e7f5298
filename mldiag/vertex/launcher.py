"""A wrapped replica's first process."""

from __future__ import annotations

import dataclasses
import importlib.util
import json
import os
from typing import NoReturn

from mldiag.job import Job
from mldiag.pods.launcher import launch
from mldiag.probe.hooks import cloud_profiler
from mldiag.probe.safety import say

PRIMARY = "workerpool0-0"


def main(_private_packages: str, order_text: str, _uri: str, _inputs: str, *command: str) -> NoReturn:
    """A submitted job calls this, whichever mldiag the image holds: never change the arguments."""
    launch(order_text, command, _in_this_replica)


def _in_this_replica(job: Job) -> Job:
    """Under the name that Vertex AI's logs and errors have for it."""
    task = json.loads(os.environ.get("CLUSTER_SPEC") or "{}").get("task", {})
    pool = str(task.get("type", ""))
    host = f"{pool}-{task.get('index', 0)}" if pool.startswith("workerpool") else PRIMARY
    settings = job.settings
    if "vertex_tensorboard" in settings.publishes_to and os.environ.get("AIP_TENSORBOARD_RESOURCE_NAME"):
        logs = os.environ.get("AIP_TENSORBOARD_LOG_DIR", "").rstrip("/") or None
        experiment = os.environ.get("CLOUD_ML_JOB_ID")
        settings = dataclasses.replace(settings, vertex_experiment=experiment, vertex_log_dir=logs)
    if os.environ.get(cloud_profiler.VARIABLE) and not settings.disable:
        lack = (
            "starts only if the job imports"
            if importlib.util.find_spec("tensorflow")
            else "cannot load without"
        )
        say(f"Cloud Profiler {lack} TensorFlow. mldiag's own captures reach its dashboard in any framework.")
    return dataclasses.replace(job, host=host, settings=settings)
