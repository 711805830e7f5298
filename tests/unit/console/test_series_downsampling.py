"""Downsampling, against a plain reading of all the points."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mldiag.console.charts.arrays import ChartPoints
from mldiag.console.charts.downsample import ChartWindow, downsample
from mldiag.console.charts.line import ChartLine

ODD = (math.nan, math.inf, -math.inf)


def track_of(points, cuts=()):
    track = ChartLine()
    for rows in np.split(np.arange(len(points.steps)), sorted(cuts)):
        track.replace_from(len(track), points.rows(rows), rows)
    return track


@st.composite
def series(draw):
    """Noise at uneven steps with some odd values, each point with a time of its own."""
    size = draw(st.one_of(st.integers(1, 40), st.integers(200, 9000)))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    steps = np.cumsum(random.choice([0, 1, 1, 1, 2, 500], size, p=[0.1, 0.3, 0.3, 0.2, 0.098, 0.002]))
    values = random.normal(size=size)
    rows = st.integers(0, size - 1)
    for row, value in draw(st.lists(st.tuples(rows, st.floats() | st.sampled_from(ODD)), max_size=12)):
        values[row] = value
    if draw(st.booleans()):
        first = draw(rows)
        values[first : first + draw(rows)] = draw(st.sampled_from(ODD))
    times = 1e9 + (random.permutation(size) if draw(st.booleans()) else np.arange(size))
    return ChartPoints.of(steps, times, values), draw(st.lists(rows, max_size=4))


@given(series(), st.sampled_from(["step", "time"]), st.integers(1, 60), st.floats(-0.2, 1), st.floats(0, 1.2))
def test_ends_spikes_and_non_finite_points_are_kept(drawn, axis, buckets, start, width):
    points, cuts = drawn
    track = track_of(points.rows(np.lexsort((points.times, points.steps))), cuts)
    points = points.rows(np.lexsort((points.times, points.along(axis))))
    xs, values = points.along(axis), points.values
    low = float(xs[0] + start * (xs[-1] - xs[0]))
    window = ChartWindow(axis, low, float(low + width * (xs[-1] - xs[0])), buckets)
    sample = downsample(track, window)

    row_at = {time: row for row, time in enumerate(points.times)}
    kept = np.array([row_at[time] for time in sample.points.times], int)
    assert (np.diff(kept) > 0).all()
    np.testing.assert_array_equal(sample.points.values, values[kept])
    np.testing.assert_array_equal(sample.points.steps, points.steps[kept])

    inside = np.flatnonzero((xs >= window.start) & (xs <= window.end))
    odd = inside[~np.isfinite(values[inside])]
    beyond = [*np.flatnonzero(xs < window.start)[-1:], *np.flatnonzero(xs > window.end)[:1]]
    assert (sample.size, sample.non_finite) == (len(inside), len(odd))
    assert set(kept) - set(inside) == set(beyond)
    if len(inside) <= 2 * buckets:
        assert set(inside) <= set(kept) and sample.means is None
        return
    assert {inside[0], inside[-1]} <= set(kept)
    assert len(kept) <= 5 * buckets + 4
    assert len(odd) > buckets or set(odd) <= set(kept)
    edges = np.linspace(xs[inside[0]], xs[inside[-1]], buckets + 1)[1:-1]
    bucket_of = np.searchsorted(edges, xs[inside], "right")
    for bucket in set(bucket_of):
        rows = inside[bucket_of == bucket]
        own, shown = values[rows], values[np.intersect1d(rows, kept)]
        finite = own[np.isfinite(own)]
        assert set(map(str, own[~np.isfinite(own)])) == set(map(str, shown[~np.isfinite(shown)]))
        assert not len(finite) or {finite.min(), finite.max()} <= set(shown)
        if len(finite) and abs(finite).max() < 1e6:
            np.testing.assert_allclose(sample.means[np.isin(kept, rows)], finite.mean(), atol=1e-6)


def test_one_spike_each_way_survives_among_a_million_points():
    steps = np.arange(1_000_000)
    values = np.sin(steps / 1000)
    values[[123_457, 123_458, 765_433]] = [50, -50, math.nan]
    sample = downsample(
        track_of(ChartPoints.of(steps, steps, values), [300_001, 999_990]), ChartWindow(buckets=100)
    )
    assert len(sample.points.steps) <= 203
    assert {0, 123_457, 123_458, 765_433, 999_999} <= set(sample.points.steps)


def test_a_sparse_stretch_loses_nothing_to_a_dense_one():
    steps = np.concatenate([np.arange(100_000), np.arange(200_000, 2_000_000, 50_000)])
    sample = downsample(track_of(ChartPoints.of(steps, steps, np.cos(steps))), ChartWindow(buckets=100))
    assert set(steps[100_000:]) <= set(sample.points.steps)


def test_the_largest_steps_stay_exact():
    steps = [-(2**63), *range(2**63 - 50, 2**63)]
    track = track_of(ChartPoints.of(steps, range(51), range(51)))
    assert downsample(track, ChartWindow(buckets=4)).points.steps.tolist() == [steps[0], steps[1], steps[-1]]
