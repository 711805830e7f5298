"""Stores attempts with what the sampler would have measured: rank times, their series, and stacks."""

from mldiag.model import names
from mldiag.model.stack_samples import TRAINING, Frame, Stack, StackSamples
from mldiag.model.step_parts import Hotspot, Loader, Place
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Info, encode
from tests.support.findings import rank_time
from tests.support.stored import Writer


def stacks(rank, *paths, role=TRAINING):
    """Each path is (part, seconds, hidden seconds, calls). A call is (function, file, line)."""
    calls = list(dict.fromkeys(call for *_, path in paths for call in path))
    frames = [Frame(file, line, function, "site-packages" in file) for function, file, line in calls]
    found = [Stack(list(map(calls.index, path)), *figures) for *figures, path in paths]
    return StackSamples(rank, role, 1000, frames, found)


def waits_for_input(rank=0, function="decode_image"):
    """A rank whose step of 100 ms spends 60 in a function of its data set."""
    hotspot = Hotspot("input", Place("/code/data.py", 41, function), 5.5)
    return rank_time(rank, input=60, forward=15, backward=25, hotspots=[hotspot], loader=Loader("torch", 0))


def sampled(store, run_id, times, samples=(), **fields):
    """Returns the writer of a running host that has these rank times, with a series for each part."""
    writer = Writer(store, run_id, ranks=[each.rank for each in times], rank_times=list(times), **fields)
    for each in times:
        steps = range(10, each.steps + 1, 10)
        parts = {names.PART_PREFIX + part: [s] * len(steps) for part, s in each.per_step().items()}
        writer.record(steps, parts, names.STEP_PARTS, each.rank)
    store_stacks(store, writer, samples)
    return writer


def store_stacks(store, writer, samples):
    path = RunLayout.of(writer.run_id).info(writer.status.writer)
    Files(str(store)).write(path, encode(Info(stack_samples=list(samples))))
