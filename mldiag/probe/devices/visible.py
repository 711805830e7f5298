"""Tells the agent which GPUs a process may use. It cannot see what a script puts into ``os.environ``."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Mapping, NamedTuple

from mldiag.probe.frameworks import running_jax
from mldiag.probe.imports import imported

_FOLDER = "devices"


class Choice(NamedTuple):
    """The variables by which CUDA chooses and numbers a process's GPUs."""

    visible: str | None
    order: str | None

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> Choice:
        return cls(variables.get("CUDA_VISIBLE_DEVICES"), variables.get("CUDA_DEVICE_ORDER"))


class Report(NamedTuple):
    choice: Choice
    trains: bool


class VisibleDevices:
    def __init__(self, spool: str) -> None:
        self._folder = os.path.join(spool, _FOLDER)
        self._reported = Report(Choice.of(os.environ), False)
        self._is_fixed = False

    def report(self, trains: bool) -> None:
        """Writes only when something has changed."""
        # CUDA reads the variables once. A later change is meant for child processes.
        report = Report(self._reported.choice if self._is_fixed else Choice.of(os.environ), trains)
        cuda = imported("torch.cuda")
        self._is_fixed = bool(running_jax() or (cuda and cuda.is_initialized()))
        if report != self._reported:
            self._reported, path = report, os.path.join(self._folder, str(os.getpid()))
            with contextlib.suppress(OSError):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(self._folder)
                with open(f"{path}.draft", "w") as file:
                    json.dump(report, file)
                os.rename(f"{path}.draft", path)


def read_reports(spool: str) -> dict[int, Report]:
    """By process id, also of processes that have ended."""
    folder, reports = os.path.join(spool, _FOLDER), {}
    with contextlib.suppress(OSError):
        for name in filter(str.isdigit, os.listdir(folder)):
            with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, name)) as file:
                choice, trains = json.load(file)
                reports[int(name)] = Report(Choice(*choice), trains)
    return reports
