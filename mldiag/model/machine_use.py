"""What a host's machine gave the job, and how much of it the job used."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class MachineUse:
    """One host's resources and their use. None means that it was not measured.

    Means are over ``seconds``: from the first step to the last, or the whole of a job without steps.
    """

    cpus: float | None = None  # that the job may use, within its cgroup's limit
    cpus_used: float | None = None
    cpus_idle: float | None = None  # of ``cpus``, used neither by the job nor by other processes
    seconds: float = 0.0
    in_steps: bool = False  # whether ``seconds`` are those of its steps
