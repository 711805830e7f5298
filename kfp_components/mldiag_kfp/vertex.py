"""Vertex AI from KFP: ``submit`` sends a whole pipeline, and ``main`` runs the component ``vertex_job``.

``main`` runs in a step whose image may lack kfp, so this module imports kfp only inside ``submit``.
"""

from __future__ import annotations

import dataclasses
import json
import signal
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mldiag.job import Job, given_names
from mldiag.model.errors import SettingError
from mldiag.model.setting_values import is_set
from mldiag.plans.plan import PlanSource, load_plan
from mldiag.probe.safety import say
from mldiag.remote.follower import JobFailed, Result
from mldiag.settings import default_store, load_settings
from mldiag.store.backends.files import write_bytes
from mldiag.vertex.client import VertexClient, check_installed
from mldiag.vertex.running import follower_of
from mldiag.vertex.training import Training
from mldiag_kfp.artifacts import finding_blocks, kfp_metrics, link, verdict_blocks
from mldiag_kfp.launcher import step_settings
from mldiag_kfp.ready_made import options_from_inputs
from mldiag_kfp.task_folder import TaskFolder


def submit(
    pipeline: Any,
    *,
    project: str,
    location: str,
    pipeline_root: str,
    plan: PlanSource | None = None,
    arguments: Mapping[str, Any] | None = None,
    service_account: str | None = None,
    credentials: Any = None,
    **options: Any,
) -> Any:
    """Instrument a pipeline, compile it, and submit it to Vertex AI Pipelines.

    :param pipeline: A function decorated with ``dsl.pipeline``.
    :param project: The Google Cloud project.
    :param location: The region, such as ``us-central1``.
    :param pipeline_root: The Cloud Storage folder for the steps' outputs.
    :param plan: A profiling plan, or the path of one, relative to the calling file.
    :param arguments: The values of the pipeline's parameters.
    :param service_account: The account that the steps run as.
    :param credentials: Google credentials. By default, the application default credentials.
    :param options: Other arguments of ``mldiag_kfp.instrument``.
    :return: Google's ``PipelineJob``, which has been submitted.
    :raises SettingError: If the plan or an option is wrong, or Google's clients are missing.
    """
    check_installed()
    from google.cloud import aiplatform
    from kfp import compiler

    from mldiag_kfp.wrapping import instrument

    loaded = None if plan is None else load_plan(plan, beside=sys._getframe(1).f_globals.get("__file__"))
    VertexClient(project, location, credentials, load_settings().google_endpoint).configure_sdk()
    with tempfile.TemporaryDirectory() as folder:
        compiler.Compiler().compile(instrument(pipeline, plan=loaded, **options), f"{folder}/pipeline.yaml")
        place = {"project": project, "location": location, "credentials": credentials}
        given = {"pipeline_root": pipeline_root, "parameter_values": dict(arguments or {})}
        job = aiplatform.PipelineJob(pipeline.name, f"{folder}/pipeline.yaml", **given, **place)
    job.submit(service_account=service_account)
    return job


def main(given: dict[str, Any], summary: Any, metrics: Any) -> str:
    """Run the step's job. Pipelines compiled by any version call this: never change the arguments."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # an exit cancels the job
    try:
        result = _run(given, TaskFolder.of(summary.uri))
    except SettingError as error:
        say(str(error))
        sys.exit(2)
    except JobFailed as error:
        say(*str(error).splitlines())
        _write_summary(Path(summary.path), error.result)
        sys.exit(1)
    _write_summary(Path(summary.path), result)
    summary.metadata.update(run_id=result.run_id, store=result.store, url=result.links["Diagnostics"])
    metrics.metadata.update(kfp_metrics(result.last_metrics))
    write_bytes(Path(metrics.path), json.dumps(metrics.metadata).encode())
    return str(result.job)


def _run(given: dict[str, Any], folder: TaskFolder) -> Result:
    fields = (field.name for field in dataclasses.fields(Training))
    training = Training(**{name: given[name] for name in fields if is_set(given.get(name))})
    options = options_from_inputs(given)
    chosen = options.settings
    settings = step_settings(chosen, folder)
    if settings.store == default_store():
        settings = load_settings(chosen, {"store": f"{training.staging}/mldiag"})
    task = folder.task(settings.deployment, given)
    named = given_names(name=task.run_name, **chosen)
    job = Job(settings, task.run_name, task.run_id, config=options.config, task=task, given=named)
    return follower_of(training, job).run(given["poll_interval"], training.pending_seconds)


def _write_summary(path: Path, result: Result) -> None:
    blocks = [" · ".join(link(title, url) for title, url in result.links.items())]
    blocks += verdict_blocks(result.verdict) if result.verdict else ()
    blocks += finding_blocks(result.findings)
    write_bytes(path, "\n\n".join(blocks).encode())
