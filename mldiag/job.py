"""What an agent is asked to watch."""

from __future__ import annotations

import dataclasses
import math
import os
import shlex
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mldiag.model.identity import Task, new_dated_id, new_run_id
from mldiag.model.links import Links, run_links
from mldiag.model.placement import host_of
from mldiag.model.secrets import Masker
from mldiag.model.setting_values import is_set
from mldiag.settings import Settings

_TIMEOUT_MARGIN = 1.0
_CLOCKS_DIFFER = 3.0  # the orchestrator has started its own a little before ours


@dataclass(frozen=True)
class Job:
    settings: Settings
    name: str
    run_id: str = field(default_factory=new_run_id)
    attempt: str = field(default_factory=new_dated_id)
    host: str = field(default_factory=lambda: host_of(os.environ, socket.gethostname()))
    command: tuple[str, ...] = ()
    config: dict[str, Any] = field(default_factory=dict)  # plain data: see ``plain_config``
    task: Task | None = None
    try_number: int | None = None
    # Whether "name" and which settings were chosen for this very job. A script cannot change those.
    given: tuple[str, ...] = ()
    source_dir: str | None = None  # another place to look for the git commit
    skip_exit_codes: tuple[int, ...] = ()
    times_out_at: float | None = None  # when the orchestrator would fail the task, finished or not
    task_url: str | None = None  # the task's page in its orchestrator
    queued_at: float | None = None
    warnings: tuple[str, ...] = ()  # from before the start. They have been printed, and the run keeps them.

    @property
    def links(self) -> Links:
        return run_links(self.settings.console_url, self.run_id, self.try_number)

    @property
    def greeting(self) -> str:
        """The first line of the job's log."""
        if self.settings.console_url:
            return f"run {self.run_id}: {self.links.diagnostics}"
        arguments = shlex.join([self.run_id, "--store", self.settings.store])
        return f"run {self.run_id}: open it with `mldiag show {arguments}`, or `mldiag serve`"

    def seconds_for_exit(self, failed: bool = False) -> float:
        """Waiting for the store must not turn a finished job into a timeout, unless that is what ended it."""
        left = math.inf if self.times_out_at is None else self.times_out_at - time.time()
        return (
            min(self.settings.exit_wait, left - _TIMEOUT_MARGIN)
            if left > failed * _CLOCKS_DIFFER
            else self.settings.exit_wait
        )

    def masker(self, *environments: Mapping[str, str]) -> Masker:
        masker = Masker()
        for environment in (os.environ, *environments):
            masker.learn_environment(environment)
        masker.add(filter(None, [self.settings.webhook_url]))
        masker.learn_command(self.command)
        masker.learn_config(self.config)
        return masker

    def masked(self, masker: Masker) -> Job:
        command, config = tuple(masker.command(self.command)), masker.data(self.config)
        name, settings = masker.text(self.name), dataclasses.replace(self.settings, webhook_url=None)
        return dataclasses.replace(
            self,
            settings=settings,
            name=name,
            command=command,
            config=config,
            warnings=tuple(map(masker.text, self.warnings)),
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Job:
        """The reverse of ``dataclasses.asdict`` and a trip through JSON."""
        fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
        task = Task(**fields["task"]) if fields["task"] else None
        return cls(**{**fields, "settings": Settings(**fields["settings"]), "task": task})


def given_names(**arguments: object) -> tuple[str, ...]:
    return tuple(name for name, value in arguments.items() if is_set(value))


def name_of_command(command: tuple[str, ...]) -> str:
    """``python -u train.py --lr 1`` is called train.py."""
    script = next((word for word in command if word.endswith((".py", ".sh")) and " " not in word), None)
    if script is None and "-m" in command[:-1]:
        script = command[command.index("-m") + 1]
    return os.path.basename(script or command[0]) or "run"
