"""The cache gives what ``Run.series`` gives, and spares the store."""

import math
import tempfile
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mldiag
from mldiag.console.charts.downsample import ChartWindow
from mldiag.console.charts.reader import CurveCache, CurveKey
from mldiag.model import names
from mldiag.model.captures import Capture
from mldiag.model.errors import NotFoundError
from mldiag.settings import load_settings
from mldiag.store.formats.chunk import Chunk, Table
from mldiag.store.read.chunks import ChunkCache
from mldiag.viewers.located import locate
from tests.support.console import Bucket
from tests.support.stored import Writer

WHOLE = ChartWindow(buckets=10_000)
NAMES = ["loss", names.STEP_TIME, names.HOST_STEP_TIME, names.DEVICE_STEP_TIME]


def attempts_in(store, run="r", allowed=()):
    return locate(load_settings({"store": str(store), "allowed_stores": list(allowed)}), run).attempts


def read(curves, attempts, *wanted, window=WHOLE):
    with curves.request(attempts) as request:
        return list(request.curves(wanted, window))


def columns(curve):
    picture = curve.picture
    positions, times, values = (column.tolist() for column in picture.sample.points)
    shown = zip(positions, times, map(repr, values), strict=True)
    faint = [
        (p, t, repr(v)) for part in picture.faint for p, t, v in zip(*(c.tolist() for c in part), strict=True)
    ]
    assert positions == sorted(positions)
    return sorted([*shown, *faint]), picture.replaced


def points(series):
    both = (series, series.replaced)
    found = [point for s in both for point in zip(s.positions, s.times, map(repr, s.values), strict=True)]
    return sorted(found), len(series.replaced)


@st.composite
def tables(draw):
    group = draw(st.sampled_from([*names.GROUPS, *names.TIMING_GROUPS * 2]))
    first = draw(st.sampled_from([0, 5, 90, 200]))
    steps = draw(st.lists(st.integers(first, first + 12) | st.integers(0, 320), min_size=1, max_size=8))
    times, values = (
        st.lists(each, min_size=len(steps), max_size=len(steps))
        for each in (st.integers(0, 5), st.integers(0, 999) | st.sampled_from([math.nan, math.inf]))
    )
    recorded = {name: array("d", draw(values)) for name in draw(st.lists(st.sampled_from(NAMES), min_size=1))}
    rank = None if group == names.SYSTEM else draw(st.sampled_from([0, 0, 1]))
    return Table(group, rank, array("q", steps), array("d", draw(times)), recorded)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.lists(tables(), min_size=1, max_size=3)), min_size=1, max_size=7)
)
def test_a_growing_run_in_two_stores_reads_as_it_does_from_python(chunks):
    """Python reads one store, so it gets a copy that holds all the attempts."""
    hosts = [("a1", "h0", [0]), ("a1", "h1", [1]), ("a2", "h1", [1]), ("a2", "h0", [0, 1]), ("a3", "h2", [])]
    captures = [Capture("s1", 0, "scheduled", "done", 1.0, first_step=5, last_step=9)]
    with tempfile.TemporaryDirectory() as folder:
        home, other, whole = (f"{folder}/{name}" for name in ("home", "other", "whole"))
        writers = []
        for number, (attempt, host, ranks) in enumerate(hosts):
            fields = {"attempt": attempt, "host": host, "ranks": ranks, "started_at": 1000.0 + number}
            fields["captures"] = captures if number == 0 else []
            stored = (
                Writer(other, "r", home=home, **fields) if attempt == "a2" else Writer(home, "r", **fields)
            )
            writers.append((stored, Writer(whole, "r", **fields)))
        curves = CurveCache(ChunkCache())
        for number, some in chunks:
            for writer in writers[number]:
                writer.add(Chunk(some))
            attempts = attempts_in(home, allowed=[other])
            read(curves, attempts, *(CurveKey(name, rank) for name in NAMES for rank in (None, 1)))

        run = mldiag.open_store(whole).run("r")
        with curves.request(attempts) as request:
            assert set(request.groups) == set(run.metric_names())
        for name in NAMES:
            for rank, host, alone in [
                (None, None, None),
                (1, None, None),
                (None, "h1", None),
                (0, None, "a2"),
            ]:
                try:
                    own = run.series(name, rank=rank, host=host, attempt=alone)
                    expected = [points(own)]
                except NotFoundError:
                    expected = []
                chosen = [each for each in attempts if alone in (None, each.attempt.id)]
                assert list(map(columns, read(curves, chosen, CurveKey(name, rank, host)))) == expected


@pytest.mark.parametrize("gap", [99, 100, 101])
def test_a_late_device_time_takes_the_place_of_host_times_already_shown(tmp_path, gap):
    curves, writer = CurveCache(ChunkCache()), Writer(tmp_path, "r")
    writer.record(range(400), {names.HOST_STEP_TIME: [0.001] * 400}, names.TIMING)
    for step in (50, 50 + gap, 50 + 2 * gap):
        writer.record([step], {names.DEVICE_STEP_TIME: [0.5]}, names.TIMING)
        (curve,) = read(curves, attempts_in(tmp_path), CurveKey("step_time"))
        own = mldiag.open_store(tmp_path).run("r").series("step_time")
        assert (curve.picture.sample.points.steps.tolist(), curve.timing) == (own.steps, own.timing)
    assert len(own) == (400 if gap > 100 else 400 - 2 * (gap - 1))


def test_each_chunk_is_read_once_whatever_is_asked_and_by_how_many(tmp_path):
    bucket, curves, writer = Bucket(tmp_path), CurveCache(ChunkCache()), Writer(tmp_path, "r")
    for first in range(0, 400, 10):
        writer.record(range(first, first + 10), {"a": [1] * 10, "b": [2] * 10})

    def size(name):
        return read(curves, attempts_in(bucket.uri), CurveKey(name))[0].picture.sample.size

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
            assert curve.picture.sample.points.values.tolist() == [
                math.sin(step + at) for step in range(5000)
            ]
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
    assert read(curves, attempts_in(bucket.uri), CurveKey("a"))[0].picture.sample.points.values.tolist() == [
        *range(40)
    ]
