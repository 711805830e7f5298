"""Describes a run in MLflow's terms: a status, params, tags, and a description with links."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mldiag.analysis.diagnosis.stored import attempt_verdict
from mldiag.model.causes import Verdict
from mldiag.model.errors import SettingError
from mldiag.model.links import run_links, task_url
from mldiag.model.markdown import plain_text
from mldiag.model.states import UNSUCCESSFUL, State
from mldiag.publish.mlflow.limits import key_of
from mldiag.publish.mlflow.runs import RUN_ID_TAG
from mldiag.settings import load_console_settings
from mldiag.store.attempts import Attempt
from mldiag.store.formats.records import Info
from mldiag.store.run import Run

NOTE_TAG = "mlflow.note.content"  # MLflow shows it as the run's description, in Markdown
NOTE_OPENING = "**mldiag:**"
LINK_TITLES = {
    "mldiag.url": "Diagnostics",
    "mldiag.tensorboard_url": "TensorBoard",
    "mldiag.profiles_url": "Profiles",
    "mldiag.task_url": "Task",
}
VERDICT_TAGS = ("mldiag.cause", "mldiag.verdict", "mldiag.advice")
USER_TAGS = ("mldiag.tags", "mldiag.note")

_STATUSES = {"running": "RUNNING", "succeeded": "FINISHED", "skipped": "FINISHED", "cancelled": "KILLED"}
_MOST_PARAMS = 2000


@dataclass(frozen=True)
class Description:
    """What MLflow should show of one attempt of a run, apart from its metrics."""

    name: str
    state: State
    ended_at: float | None
    params: dict[str, str]
    tags: dict[str, str]
    verdict: Verdict | None

    @property
    def status(self) -> str:
        return _STATUSES.get(self.state, "FAILED")


def describe(run: Run, attempt: Attempt, name: str, info: Info, console_url: str | None) -> Description:
    """Describe an attempt. ``name`` and ``info`` may be newer than ``run``."""
    state, ended_at = attempt.state, attempt.ended_at
    if state == "running" and any(host.state == "failed" for host in attempt.hosts):
        # The other hosts may be killed with their agents, and then nobody would report the end.
        state, ended_at = "failed", max(host.heartbeat_at for host in attempt.hosts)
    is_pruned = run.parent is not None and state == "cancelled"
    verdict = attempt_verdict(run, attempt, whole=False) if state in UNSUCCESSFUL and not is_pruned else None
    links = run_links(console_url, run.id)
    tags = {RUN_ID_TAG: run.id, "mldiag.state": state, "mldiag.attempt": str(attempt.number)}
    addresses = (
        links.diagnostics,
        links.tensorboard,
        links.profiles,
        info.task_url or _configured_task_url(run),
    )
    tags |= {tag: address for tag, address in zip(LINK_TITLES, addresses, strict=True) if address}
    if task := run.task:
        tags |= {"mldiag.pipeline": task.pipeline, "mldiag.pipeline_run": task.pipeline_run}
        tags["mldiag.task"] = task.task
    tags |= {tag: text for tag, text in zip(USER_TAGS, (",".join(run.tags), run.note), strict=True) if text}
    if verdict:
        tags |= zip(VERDICT_TAGS, (verdict.cause, verdict.headline, verdict.advice), strict=True)
    params = dict(list(_params(info.config, ""))[:_MOST_PARAMS])
    return Description(name, state, ended_at, params, tags, verdict)


def note_of(tags: Mapping[str, str], verdict: Verdict | None) -> str:
    """Return the Markdown for the run's page, with the links that these tags hold."""
    links = " · ".join(f"[{title}](<{tags[tag]}>)" for tag, title in LINK_TITLES.items() if tag in tags)
    paragraphs = [f"{NOTE_OPENING} {links}"]
    if verdict:
        paragraphs.append(f"**Verdict:** {plain_text(verdict.headline)}")
        # Indented as code, since the job's own output must not be read as Markdown.
        paragraphs.append("\n".join(f"    {line}" for each in verdict.evidence for line in each.splitlines()))
        paragraphs.append(f"**Advice:** {plain_text(verdict.advice)}")
    return "\n\n".join(filter(None, paragraphs))


def _configured_task_url(run: Run) -> str | None:
    with contextlib.suppress(SettingError):  # a wrong setting of the console must not affect a job
        if run.task:
            console = load_console_settings()
            return task_url(run.task, console.airflow_url, console.kfp_url)
    return None


def _params(config: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """Yield dotted keys, with values as MLflow's client writes them, so that the two compare as equal."""
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from _params(value, f"{prefix}{name}.")
        else:
            yield key_of(f"{prefix}{name}"), str(value)
