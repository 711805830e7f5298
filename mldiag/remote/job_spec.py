"""A job's description, as it travels in a pod's command.

The image may hold an older or newer mldiag than the sender: add keys, and never change one.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from mldiag.job import Job
from mldiag.model.errors import SettingError
from mldiag.model.identity import Task
from mldiag.model.jsontext import dumps
from mldiag.remote import bootstrap
from mldiag.settings import Settings, load_settings
from mldiag.store.formats.records import build

MARK = "mldiag-pod"  # the shell's $0
SECRET_PREFIX = "MLDIAG_MASKED_"  # of variables whose values the agent is to mask
_MAX_BYTES = 100_000  # Linux allows one argument 128 kB
_NOT_SENT = (
    "spool_dir",
    "failure_rules",
    "allowed_stores",
    "webhook_url",
)  # the sender's paths, and a secret
_OF_THE_JOB = (
    "name",
    "run_id",
    "attempt",
    "host",
    "config",
    "task",
    "try_number",
    "given",
    "skip_exit_codes",
    "times_out_at",
    "task_url",
    "queued_at",
    "warnings",
)
_RUN_ALONE = 'shift 3\nmldiag_exec "$@"\n'


def prefix(job: Job, install_from: str | None, launcher: str = "mldiag.pods.launcher") -> list[str]:
    """The words to put before the command. ``job`` is already masked."""
    plain, fields = dataclasses.asdict(Settings("", "")), dataclasses.asdict(job)
    if "://" not in job.settings.home_store:  # then the sender points to the run
        fields["settings"]["home_store"] = job.settings.store
    settings = {k: v for k, v in fields["settings"].items() if v != plain[k] and k not in _NOT_SENT}
    described = {name: fields[name] for name in _OF_THE_JOB}
    extras = "google" if job.settings.publish_to else ""
    text = dumps({"settings": settings, "job": described, "install_from": install_from, "extras": extras})
    if len(text) > _MAX_BYTES:
        raise SettingError(
            f"run_config takes {len(text):,} bytes, and a pod's command has room for {_MAX_BYTES:,}. "
            "Pass the config to mldiag.run(config=...) inside the job."
        )
    installer = bootstrap.installer() if install_from else "-"
    # Kubernetes would expand $(NAME), and halve $$.
    return [
        "sh",
        "-c",
        bootstrap.script(launcher, _RUN_ALONE),
        MARK,
        installer,
        text.replace("$", "\\u0024"),
        "",
        "{}",
    ]


def masked_variables(secrets: Iterable[str], shown: Sequence[str]) -> dict[str, str]:
    """Tells the agent of those secrets that the container's arguments and values show anyway."""
    found = sorted(secret for secret in secrets if any(secret in text for text in shown))
    return {f"{SECRET_PREFIX}{number}": secret for number, secret in enumerate(found)}


def job_of(text: str, command: tuple[str, ...]) -> Job:
    """What the sender has set wins over the pod's own settings."""
    order: dict[str, Any] = json.loads(text)
    own = dataclasses.asdict(load_settings())
    fields: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in order["job"].items()
    }
    task = fields["task"] and build(Task, fields["task"])
    settings = build(Settings, {**own, **order["settings"]})
    return build(Job, {**fields, "settings": settings, "task": task, "command": command})
