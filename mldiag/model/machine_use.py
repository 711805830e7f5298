"""What a host's machine gave the job, and how much of it the job used."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class MachineUse:
    """One host's resources and their use. None means that it was not measured."""

    cpus: float | None = None  # that the job may use, within its cgroup's limit
    cpus_used: float | None = None  # on average while it trains, or over the whole of a job without steps
