"""Vertex AI from KFP: ``submit`` for a whole pipeline, and the program of the component ``vertex_job``.

The latter never imports kfp.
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
from mldiag.settings import default_store, load_settings
from mldiag.store.backends.files import write_bytes
from mldiag.vertex.running import JobFailed, Result, run_job
from mldiag.vertex.service import Vertex, check_installed
from mldiag.vertex.training import Training
from mldiag_kfp.artifacts import kfp_metrics, link, verdict_blocks
from mldiag_kfp.launcher import step_settings
from mldiag_kfp.options import Options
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
    """Instruments a pipeline with ``plan`` and ``options``, and returns its submitted ``PipelineJob``."""
    check_installed()
    from google.cloud import aiplatform
    from kfp import compiler

    from mldiag_kfp.wrapping import instrument

    loaded = None if plan is None else load_plan(plan, beside=sys._getframe(1).f_globals.get("__file__"))
    Vertex(project, location, credentials, load_settings().google_endpoint).direct_the_sdk()
    with tempfile.TemporaryDirectory() as folder:
        compiler.Compiler().compile(instrument(pipeline, plan=loaded, **options), f"{folder}/pipeline.yaml")
        place = {"project": project, "location": location, "credentials": credentials}
        given = {"pipeline_root": pipeline_root, "parameter_values": dict(arguments or {})}
        job = aiplatform.PipelineJob(pipeline.name, f"{folder}/pipeline.yaml", **given, **place)
    job.submit(service_account=service_account)
    return job


def main(given: dict[str, Any], summary: Any, metrics: Any) -> str:
    """Compiled pipelines call this, whichever mldiag their image holds: never change the arguments."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # which cancels the job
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
    options = Options(from_inputs=True).with_inputs(given)
    chosen = {**options.settings, "profile_options": options.profile_options, "stop_on": options.stop_on}
    settings = step_settings(chosen, options, folder, own_pod=False)
    if settings.store == default_store():
        settings = load_settings(chosen, {"store": f"{training.staging}/mldiag"})
    task = folder.task(settings.deployment, given)
    named = given_names(name=task.run_name, **chosen)
    job = Job(settings, task.run_name, task.run_id, config=options.config, task=task, given=named)
    return run_job(training, job, None, given["poll_interval"])


def _write_summary(path: Path, result: Result) -> None:
    blocks = [" · ".join(link(title, url) for title, url in result.links.items())]
    write_bytes(
        path, "\n\n".join([*blocks, *(verdict_blocks(result.verdict) if result.verdict else ())]).encode()
    )
