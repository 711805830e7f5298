"""Finds a loop that waits for its batches."""

from __future__ import annotations

import dataclasses
import math

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.waste import Waste, waste_in
from mldiag.model.findings import Finding
from mldiag.model.step_parts import COMMUNICATION, INPUT
from mldiag.model.wording import counted

_CPUS_ASSUMED = 4  # to be idle, where that is not known
_MOST_WAITING_WORKERS = 16
_SHARD = " Split the IterableDataset by get_worker_info() first, or each worker repeats all of it."


def find(measurements: Measurements) -> list[Finding]:
    # Only a trace shows the wait for a dataset that TensorFlow's graph reads and prepares by itself.
    traced = [each.time for each in measurements.traces if each.time and each.time.framework == "tensorflow"]
    waste = waste_in(measurements, INPUT) or waste_in(dataclasses.replace(measurements, ranks=traced), INPUT)
    if waste is None:
        return []
    host = measurements.host_of(waste.time.rank)
    idle = host.use.cpus_idle if host else None
    if host and idle is not None and waste.rank is None:
        idle /= max(1, len(host.ranks))
    return [waste.finding(f"{waste.share:.0%} of {waste.whole} waits for input", _advice(waste, idle))]


def _advice(waste: Waste, idle_cpus: float | None) -> str:
    time, loader, hotspot = waste.time, waste.time.loader, waste.hotspot
    sleeps = hotspot is not None and hotspot.is_mostly_asleep
    idle = None if idle_cpus is None else math.floor(idle_cpus + 0.3)
    if loader and loader.kind == "tf.data" and hotspot and hotspot.where.function == "__getitem__":
        return "Give the PyDataset workers, with use_multiprocessing=True if it runs Python."
    if loader and loader.kind == "tf.data" and hotspot and hotspot.in_worker:
        return (
            "A dataset runs Python on one core: use TensorFlow's operations in a parallel map, or cache it."
        )
    if loader and loader.kind == "tf.data":
        return (
            "Give the dataset's map num_parallel_calls=tf.data.AUTOTUNE, cache what does not change, and end "
            "it with prefetch(tf.data.AUTOTUNE)."
        )
    if (
        loader
        and loader.workers
        and not loader.persistent
        and loader.starting > waste.share * time.seconds / 2
    ):
        workers = counted(loader.workers, "worker")
        return f"Most of it is spent starting {workers} for each epoch: set persistent_workers=True."
    if loader and loader.workers is not None:
        repeats = loader.iterable and loader.workers < 2
        return _advice_on_workers(waste, loader.workers, idle, sleeps) + (_SHARD if repeats else "")
    if hotspot and hotspot.in_worker:
        return "The threads that prepare the batches cannot keep up: start more, or use processes."
    if sleeps:
        return "It mostly waits, as for storage: fetch the next batches in background threads."
    if idle == 0:
        return (
            "No CPU is idle: prepare the data once before training, or give the job more CPUs to prefetch it."
        )
    spare = f", for which {_idle(idle)}" if idle else ""
    means = "a DataLoader with workers" if time.framework == "torch" else "a loader with worker processes"
    return f"Prepare the next batches while a step runs, in {means}{spare}."


def _advice_on_workers(waste: Waste, workers: int, idle: int | None, sleeps: bool) -> str:
    time = waste.time
    rest = max(0.01, 1 - waste.share - time.share(COMMUNICATION))
    # Workers are busy for the whole step, and a loader without any only while the loop waits.
    needed = max(workers + 1, math.ceil(workers / rest if workers else waste.share / rest))
    has = f"The loader has {counted(workers, 'worker') if workers else 'no workers'}"
    if sleeps:
        count = max(workers + 1, min(needed, max(_MOST_WAITING_WORKERS, 2 * workers)))
        return f"{has}, and mostly waits, as for storage: set num_workers={count}."
    if idle == 0:
        return (
            f"{has} and no CPU is idle: do that work once before training, or add CPUs and raise num_workers."
        )
    count = max(workers + 1, min(needed, workers + (idle or _CPUS_ASSUMED)))
    return f"{has}{f' and {_idle(idle)}' if idle else ''}: set num_workers={count}."


def _idle(cpus: int) -> str:
    return f"{counted(cpus, 'CPU')} {'is' if cpus == 1 else 'are'} idle"
