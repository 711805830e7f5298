"""This process's rank."""

from __future__ import annotations

import os
import sys

from mldiag.model.placement import OF_PROCESS, Place, place_of

_from_framework: Place | None = None  # kept, because a script may leave its group before it ends


def current_place() -> Place:
    global _from_framework
    place = place_of(os.environ)
    if place.certainty == OF_PROCESS:
        return place
    _from_framework = _from_torch() or _from_jax() or _from_framework
    return _from_framework or place


def current_rank() -> int:
    return current_place().rank


def _from_torch() -> Place | None:
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    group = getattr(world, "default_pg", None)
    # A group of one says nothing: each task of a sweep may have made its own.
    return Place(group.rank(), group.size(), OF_PROCESS) if group is not None and group.size() > 1 else None


def _from_jax() -> Place | None:
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state is None or getattr(state, "client", None) is None or (state.num_processes or 1) == 1:
        return None
    return Place(state.process_id, state.num_processes, OF_PROCESS)
