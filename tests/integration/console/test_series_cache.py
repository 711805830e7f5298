"""The cache returns what ``Run.series`` returns, for generated runs."""

import math
import tempfile
from array import array

from hypothesis import given, settings
from hypothesis import strategies as st

import mldiag
from mldiag.console.charts.reader import CurveCache, CurveKey
from mldiag.model import names
from mldiag.model.captures import Capture
from mldiag.model.errors import NotFoundError
from mldiag.store.formats.chunk import Chunk, Table
from mldiag.store.read.chunks import ChunkCache
from tests.support.console_readers import attempts_in, read
from tests.support.stored import Writer

NAMES = ["loss", names.STEP_TIME, names.HOST_STEP_TIME, names.DEVICE_STEP_TIME]


def columns(curve):
    chart = curve.chart
    positions, times, values = (column.tolist() for column in chart.sample.points)
    shown = zip(positions, times, map(repr, values), strict=True)
    faint = [
        (p, t, repr(v)) for part in chart.faint for p, t, v in zip(*(c.tolist() for c in part), strict=True)
    ]
    assert positions == sorted(positions)
    return sorted([*shown, *faint]), chart.replaced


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
