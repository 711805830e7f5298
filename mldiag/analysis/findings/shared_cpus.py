"""Counts what other work costs a model that computes on the same CPUs meanwhile.

That is the host's own work while JAX computes, and that of a loader which runs in the background.
"""

from __future__ import annotations

import dataclasses

from mldiag.analysis.findings.measurements import HostUse
from mldiag.analysis.samples.hotspots import LEAST_SHARE
from mldiag.model.step_parts import COMPILE, INPUT, MODEL_PARTS, SAMPLES, Hotspot, RankTime

_MOST_CPUS_OF_OTHERS = 0.25  # beyond it, the job's threads may as well be waiting for other processes
_MOST_OF_THE_MODEL = 0.5  # as when one of its threads and one other share a CPU
_LEAST_WAIT_FOR_INPUT = 0.1  # of the time, to show that the loader never rests


def with_shared_cpus(time: RankTime, host: HostUse | None) -> RankTime:
    """Moves time from the model to the parts that took a CPU which its threads waited for."""
    if time.source != SAMPLES or time.device != "cpu":
        return time
    of_loader = _cpu_seconds_of_loader(time)
    taken = of_loader + sum(map(_cpu_seconds, time.hotspots))
    rate = _seconds_lost(taken, time, host) / taken if host and taken else 0.0
    parts, hidden, hotspots = dict(time.parts), dict(time.hidden), []
    for part in parts.keys() & MODEL_PARTS if rate else ():
        parts[part] *= 1 - rate * taken / _model_seconds(time)
    if rate * of_loader:
        parts[INPUT] += rate * of_loader
    for spot in time.hotspots:
        if lost := rate * _cpu_seconds(spot):
            parts[spot.part] = parts.get(spot.part, 0.0) + lost
            hidden[spot.part] = max(0.0, hidden.get(spot.part, 0.0) - lost)
        if not spot.hidden or spot.seconds + lost >= LEAST_SHARE * time.seconds:
            hotspots.append(dataclasses.replace(spot, seconds=spot.seconds + lost, hidden=spot.hidden - lost))
    hotspots.sort(key=lambda spot: -spot.seconds)
    return dataclasses.replace(time, parts=parts, hidden=hidden, hotspots=hotspots)


def _cpu_seconds(spot: Hotspot) -> float:
    """The training thread sleeps while the compiler's threads work for it."""
    return spot.hidden * (1.0 if spot.part == COMPILE else spot.busy or 0.0)


def _cpu_seconds_of_loader(time: RankTime) -> float:
    """Returns the most that a loader in the background has used while the model computed."""
    if (loader := time.loader) is None:
        return 0.0
    if time.recurring().share(INPUT) - loader.starting / time.seconds < _LEAST_WAIT_FOR_INPUT:
        return 0.0
    workers = 1 if loader.kind == "tf.data" else loader.workers or 0
    busy = next((spot.busy for spot in time.hotspots if spot.in_worker and spot.busy is not None), 1.0)
    return workers * busy * _model_seconds(time)


def _seconds_lost(taken: float, time: RankTime, host: HostUse) -> float:
    """A model that leaves a CPU free loses nothing, so no more CPU time counts than threads waited for."""
    use, ranks = host.use, max(1, len(host.ranks))
    if not (use.cpus and use.threads_waiting) or (use.cpus_of_others or 0.0) > _MOST_CPUS_OF_OTHERS:
        return 0.0
    waited = use.threads_waiting / ranks * time.seconds
    return min(min(taken, waited) / max(1.0, use.cpus / ranks), _MOST_OF_THE_MODEL * _model_seconds(time))


def _model_seconds(time: RankTime) -> float:
    return sum(time.parts.get(part, 0.0) for part in MODEL_PARTS)
