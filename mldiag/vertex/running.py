"""``run``: a job from its code to its end, in a script, a notebook or a KFP step."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mldiag.job import Job, given_names
from mldiag.model.causes import Verdict
from mldiag.model.errors import MLDiagError, SettingError
from mldiag.model.jsontext import plain_config
from mldiag.probe.safety import say
from mldiag.settings import default_store, load_settings
from mldiag.store.backends.drivers import check_driver
from mldiag.vertex.follower import Follower, blame
from mldiag.vertex.service import Vertex, check_installed
from mldiag.vertex.training import Training


@dataclass(frozen=True)
class Result:
    run_id: str
    store: str
    job: str | None  # its resource name; None if Vertex AI has refused it
    links: dict[str, str]
    last_metrics: dict[str, float]
    verdict: Verdict | None


class JobFailed(MLDiagError):
    def __init__(self, text: str, result: Result) -> None:
        super().__init__("\n".join([text, *(result.verdict.lines() if result.verdict else ())]))
        self.result = result


def run(
    training: Training,
    *,
    name: str | None = None,
    config: object = None,
    profile: str | int | None = None,
    profile_ranks: str | int | Iterable[int] | None = None,
    profile_options: str | Mapping[str, object] | None = None,
    store: str | os.PathLike[str] | None = None,
    credentials: Any = None,
    poll_interval: float = 15.0,
) -> Result:
    """Submits the job, and waits for it. An interruption cancels it. Raises SettingError or JobFailed."""
    chosen = {"profile": profile, "profile_ranks": profile_ranks, "profile_options": profile_options}
    settings = load_settings({"store": store, **chosen})
    if settings.store == default_store():
        settings = load_settings(chosen, {"store": f"{training.staging}/mldiag"})
    called = name or training.module or os.path.basename(training.words[0])
    job = Job(settings, called, config=plain_config(config), given=given_names(name=name, **chosen))
    return run_job(training, job, credentials, poll_interval)


def run_job(training: Training, job: Job, credentials: Any, poll_interval: float) -> Result:
    check_installed()
    check_driver(job.settings.store)
    vertex = Vertex(training.project, training.location, credentials, job.settings.google_endpoint)
    follower = Follower(vertex, training.described(job), (), say)
    say(job.greeting)
    try:
        follower.submit(training, Path.cwd())
        say(*(f"{title}: {url}" for title, url in follower.links.items()))
        reason = follower.wait(poll_interval, training.seconds_pending)
    except SettingError:
        raise
    except Exception as error:
        if follower.state:
            say(f"warning: {follower.state.name} is not followed any more, and may still run")
            raise
        failure: str | None = f"Vertex AI has not taken the job. {blame(error)}"
        ending = follower.conclude(blame(error))
    except BaseException:
        follower.cancel(hurried=True)
        raise
    else:
        ending = follower.cancel(reason) if reason else follower.conclude()
        failure = follower.failure(reason)
    links = {"Diagnostics": follower.job.links.diagnostics, **follower.links}
    name = follower.state.name if follower.state else None
    result = Result(job.run_id, job.settings.store, name, links, ending.last_metrics, ending.verdict)
    if failure:
        raise JobFailed(failure, result)
    return result
