"""Derives a process's rank and its host's name from the variables that launchers and schedulers set."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from typing import Mapping

# How reliable a rank is. A launcher inherits its task's number, and gives each worker its real rank.
ASSUMED, OF_TASK, OF_PROCESS = range(3)

_CLUSTER_VARIABLES = ("TF_CONFIG", "CLUSTER_SPEC")
_ROLES_FIRST = ("chief", "master", "workerpool0", "worker")
_TASK_VARIABLES = (  # the rank, and the number of ranks
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("TPU_WORKER_ID", ""),
    ("JOB_COMPLETION_INDEX", ""),
)


@dataclass(frozen=True)
class RankInfo:
    """A process's rank in its job, and how reliably it is known."""

    rank: int = 0
    world: int | None = 1  # the number of ranks, if it is known
    certainty: int = ASSUMED


def rank_info_of(variables: Mapping[str, str]) -> RankInfo:
    rank = _number(variables, "RANK")
    if rank is not None:
        return RankInfo(rank, _number(variables, "WORLD_SIZE") or None, OF_PROCESS)
    task = _cluster_task(variables)
    if task:
        return task[1]
    for rank_variable, world_variable in _TASK_VARIABLES:
        rank = _number(variables, rank_variable)
        if rank is not None:
            return RankInfo(rank, _number(variables, world_variable) or None, OF_TASK)
    return RankInfo()


def host_of(variables: Mapping[str, str], machine: str) -> str:
    """Name the host. Tasks on one machine get different names, since a repeated name means a restart."""
    task = _cluster_task(variables)
    if task and task[1].world != 1:
        return task[0]
    machine = variables.get("SLURMD_NODENAME") or machine
    local = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
    number = next(filter(None, (_number(variables, name) for name in local)), None)
    return f"{machine}-task{number}" if number else machine


def _number(variables: Mapping[str, str], name: str) -> int | None:
    text = variables.get(name, "").strip() if name else ""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def _cluster_task(variables: Mapping[str, str]) -> tuple[str, RankInfo] | None:
    return next(filter(None, (_parse_cluster(variables.get(name, "")) for name in _CLUSTER_VARIABLES)), None)


@functools.lru_cache(maxsize=8)
def _parse_cluster(text: str) -> tuple[str, RankInfo] | None:
    """Parse a cluster spec. Ranks count through the chief, the workers, and then other roles by name."""
    try:
        spec = json.loads(text)
        role, index = str(spec["task"]["type"]), int(spec["task"].get("index", 0))
        sizes = {name: len(addresses) for name, addresses in spec.get("cluster", {}).items()}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    roles = [*_ROLES_FIRST, *sorted(set(sizes) - set(_ROLES_FIRST))]
    # An evaluator is often left out of the cluster. It comes last, so that all tasks count alike.
    before = roles[: roles.index(role)] if role in sizes else roles
    rank = sum(sizes.get(name, 0) for name in before) + index
    place = RankInfo(rank, max(rank + 1, sum(sizes.values())), OF_TASK)
    return (f"{role}-{index}", place) if index >= 0 else None
