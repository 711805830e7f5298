"""The cache of decoded series stays correct and within its budget, and spares the store."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

import mldiag
from mldiag.console.charts.reader import CurveCache, CurveKey
from mldiag.model import names
from mldiag.store.read.chunks import ChunkCache
from tests.support.console import Bucket
from tests.support.console_readers import attempts_in, read
from tests.support.stored import Writer


@pytest.mark.parametrize("gap", [99, 100, 101])
def test_a_late_device_time_takes_the_place_of_host_times_already_shown(tmp_path, gap):
    curves, writer = CurveCache(ChunkCache()), Writer(tmp_path, "r")
    writer.record(range(400), {names.HOST_STEP_TIME: [0.001] * 400}, names.TIMING)
    for step in (50, 50 + gap, 50 + 2 * gap):
        writer.record([step], {names.DEVICE_STEP_TIME: [0.5]}, names.TIMING)
        (curve,) = read(curves, attempts_in(tmp_path), CurveKey("step_time"))
        own = mldiag.open_store(tmp_path).run("r").series("step_time")
        assert (curve.chart.sample.points.steps.tolist(), curve.timing) == (own.steps, own.timing)
    assert len(own) == (400 if gap > 100 else 400 - 2 * (gap - 1))


def test_each_chunk_is_read_once_whatever_is_asked_and_by_how_many(tmp_path):
    bucket, curves, writer = Bucket(tmp_path), CurveCache(ChunkCache()), Writer(tmp_path, "r")
    for first in range(0, 400, 10):
        writer.record(range(first, first + 10), {"a": [1] * 10, "b": [2] * 10})

    def size(name):
        return read(curves, attempts_in(bucket.uri), CurveKey(name))[0].chart.sample.size

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(size, "ababab")) == [400] * 6
    numbers = [int(path[-14:-6]) for path in bucket.read(".chunk")]
    assert sorted(numbers) == [*range(40), *[40] * 6]  # each asked whether there is a next one

    writer.record([400], {"a": [3]}).status.chunk_count -= 1  # its heartbeat lags behind
    writer.save()
    bucket.requests.clear()
    assert (size("a"), size("b")) == (401, 400)
    assert [int(path[-14:-6]) for path in bucket.read(".chunk")] == [40, 41, 41]

    writer.status.chunk_count += 1
    writer.end()
    assert size("a") == 401
    assert len(bucket.read(".chunk")) == 3
    assert not [path for verb, path in bucket.requests if verb == "ls" and "chunks" in path]


def test_a_cache_that_is_too_small_stays_within_its_budget_and_right(tmp_path):
    curves, writer = CurveCache(ChunkCache(20_000), decoded_bytes=500_000), Writer(tmp_path, "r")
    metrics = [f"m{number}" for number in range(12)]
    for first in range(0, 5000, 500):
        steps = range(first, first + 500)
        writer.record(
            steps, {name: [math.sin(step + at) for step in steps] for at, name in enumerate(metrics)}
        )
    for _ in range(2):
        found = read(curves, attempts_in(tmp_path), *map(CurveKey, metrics))
        for at, curve in enumerate(found):
            assert curve.chart.sample.points.values.tolist() == [math.sin(step + at) for step in range(5000)]
        assert len(found) == 12 and 0 < curves.nbytes <= 520_000


def test_a_store_that_fails_midway_loses_and_doubles_nothing(tmp_path):
    bucket, curves, writer = Bucket(tmp_path), CurveCache(ChunkCache()), Writer(tmp_path, "r")
    for step in range(40):
        writer.record([step], {"a": [step]})

    def fail(path):
        if path.endswith("25.chunk"):
            raise OSError("the bucket is away")

    bucket.before_request = fail
    with pytest.raises(mldiag.StoreError, match="the bucket is away"):
        read(curves, attempts_in(bucket.uri), CurveKey("a"))
    bucket.before_request = lambda path: None
    assert read(curves, attempts_in(bucket.uri), CurveKey("a"))[0].chart.sample.points.values.tolist() == [
        *range(40)
    ]
