"""Sets of moments, against Python's own sets."""

from hypothesis import given
from hypothesis import strategies as st

from mldiag.analysis.traces import spans
from mldiag.analysis.traces.spans import Spans

PAIRS = st.lists(st.tuples(st.integers(-20, 40), st.integers(0, 9)).map(lambda p: (p[0], sum(p))), max_size=9)


def moments(pairs):
    return {moment for start, end in pairs for moment in range(start, end)}


@given(PAIRS, PAIRS, st.integers(-30, 50), st.integers(0, 30))
def test_they_behave_as_sets(first, second, start, length):
    one, other = Spans.covering([a for a, _ in first], [b for _, b in first]), Spans.of(second)
    ones, others = moments(first), moments(second)
    for found, expected in (
        (one & other, ones & others),
        (one | other, ones | others),
        (one - other, ones - others),
    ):
        assert (moments(found), found.length) == (expected, len(expected))
        assert list(found.edges) == sorted(set(found.edges))
    assert (start in one) == (start in ones)
    assert one.length_between(start, start + length) == len(ones & set(range(start, start + length)))
    assert list(one.touching(other)) == [(a, b) for a, b in one if others & set(range(a - 1, b + 1))]


def test_many_spans_are_joined_a_part_at_a_time(monkeypatch):
    monkeypatch.setattr(spans, "_SORTED_AT_ONCE", 2)
    assert list(Spans.of([(8, 9), (0, 2), (4, 5), (1, 4), (9, 10)])) == [(0, 5), (8, 10)]
