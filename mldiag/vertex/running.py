"""Runs a ``Training`` from its code to its end, in a script, a notebook or a KFP step."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from mldiag.job import SETTING_OPTIONS, Job, chosen_settings, document_run_options, given_names
from mldiag.model.jsontext import plain_config
from mldiag.probe.safety import say
from mldiag.remote.follower import JobFollower, Result
from mldiag.settings import default_store, load_settings
from mldiag.store.backends.drivers import check_driver
from mldiag.vertex.backend import VertexBackend
from mldiag.vertex.client import VertexClient, check_installed
from mldiag.vertex.training import Training
from mldiag.vertex.wrapping import AgentWrapper


def run(
    training: Training,
    *,
    name: str | None = None,
    config: object = None,
    credentials: Any = None,
    poll_interval: float = 15.0,
    **options: Any,
) -> Result:
    """Submit a training job to Vertex AI, and wait for it. An interruption cancels the job.

    :return: The run's id, links and last metrics.
    :raises SettingError: If an argument is wrong. Nothing has been submitted then.
    :raises JobFailed: If the job is refused, fails or is cancelled.
    :param training: The job to run.
    :param name: The run's name. By default, the module or program.
    :param config: A mapping or dataclass to store as the config.
    :param credentials: Google credentials. By default, the application default credentials.
    :param poll_interval: The seconds between two reads of the job's state.
    :param options: The options of ``mldiag.run``. The default store is ``mldiag/`` in the staging bucket.
    """
    if unknown := options.keys() - SETTING_OPTIONS.keys():
        raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
    settings = load_settings(chosen := chosen_settings(options))
    chosen.pop("store", None)
    if settings.store == default_store():
        settings = load_settings(chosen, {"store": f"{training.staging}/mldiag"})
    run_name = name or training.module or os.path.basename(training.command_line[0])
    job = Job(settings, run_name, config=plain_config(config), given=given_names(name=name, **chosen))
    return follower_of(training, job, credentials).run(poll_interval, training.pending_seconds)


document_run_options(run, SETTING_OPTIONS.values())


def follower_of(training: Training, job: Job, credentials: Any = None) -> JobFollower:
    """Return a follower that is ready to submit ``training`` as an attempt of ``job``."""
    check_installed()
    check_driver(job.settings.store)
    client = VertexClient(training.project, training.location, credentials, job.settings.google_endpoint)
    backend = VertexBackend(
        client, lambda job: AgentWrapper(client, job, (), say).create(training, Path.cwd())
    )
    return JobFollower(backend, backend.with_placement(training.describe(job)))
