"""Counts what the host's work costs a model that computes on the same CPUs meanwhile, as JAX's does."""

from __future__ import annotations

import dataclasses

from mldiag.analysis.findings.measurements import HostUse
from mldiag.analysis.samples.hotspots import LEAST_SHARE
from mldiag.model.step_parts import COMPILE, COMPUTE, Hotspot, RankTime

_MOST_CPUS_OF_OTHERS = 0.25  # beyond it, the job's threads may as well be waiting for other processes


def with_shared_cpus(time: RankTime, host: HostUse | None) -> RankTime:
    """Moves time from computing to the functions that took a CPU which the model's threads waited for."""
    if not any(spot.hidden for spot in time.hotspots):
        return time
    rate = _cost_of_a_cpu_second(time, host) if host else 0.0
    parts, hidden, hotspots = dict(time.parts), dict(time.hidden), []
    for spot in time.hotspots:
        if lost := min(rate * _cpu_seconds(spot), parts.get(COMPUTE, 0.0)):
            parts[COMPUTE] -= lost
            parts[spot.part] = parts.get(spot.part, 0.0) + lost
            hidden[spot.part] = max(0.0, hidden.get(spot.part, 0.0) - lost)
        if spot.seconds + lost >= LEAST_SHARE * time.seconds:
            hotspots.append(dataclasses.replace(spot, seconds=spot.seconds + lost, hidden=spot.hidden - lost))
    hotspots.sort(key=lambda spot: -spot.seconds)
    return dataclasses.replace(time, parts=parts, hidden=hidden, hotspots=hotspots)


def _cpu_seconds(spot: Hotspot) -> float:
    """The training thread sleeps while the compiler's threads work for it."""
    return spot.hidden * (1.0 if spot.part == COMPILE else spot.busy or 0.0)


def _cost_of_a_cpu_second(time: RankTime, host: HostUse) -> float:
    """A model that leaves a CPU free loses nothing, so no more CPU time counts than threads waited for."""
    use, ranks, taken = host.use, max(1, len(host.ranks)), sum(map(_cpu_seconds, time.hotspots))
    if not (taken and use.cpus and use.threads_waiting) or (use.cpus_of_others or 0.0) > _MOST_CPUS_OF_OTHERS:
        return 0.0
    waited = use.threads_waiting / ranks * time.seconds
    return min(1.0, waited / taken) / max(1.0, use.cpus / ranks)
