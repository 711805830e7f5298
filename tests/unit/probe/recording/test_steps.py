"""The step counter."""

import pytest


@pytest.mark.parametrize(
    ("loop", "expected"),
    [
        ("for _ in range(2):\n for _ in mldiag.steps('ab'): mark()", [0, 1, 2, 3]),
        ("for _ in range(2):\n for _ in mldiag.steps(range(2)): mark()", [0, 1, 2, 3]),
        ("for _ in mldiag.steps(range(50, 52)): mark()", [50, 51]),
        ("for _ in mldiag.steps('ab', start=7): mark()\nmark()", [7, 8, 8]),
        (
            "for n in mldiag.steps(range(2)): mark(step=500 + n)\nfor _ in mldiag.steps('a'): mark()",
            [500, 501, 502],
        ),
        ("mark(step=0)\nfor _ in mldiag.steps('ab'): mark()", [0, 0, 1]),
        ("mark(step=500)\nfor _ in mldiag.steps(range(500, 502)): mark()", [500, 500, 501]),
        ("mark(step=9); mark()\nfor _ in mldiag.steps('a'): mark()", [9, 9, 10]),
        ("for n in (2, 4):\n for _ in mldiag.steps('ab'): pass\n mark(); mark(step=n)", [1, 2, 3, 4]),
        ("for _ in mldiag.steps('abc'): break\nfor _ in mldiag.steps('a'): mark()", [1]),
        ("mldiag.step(5); mark(); mldiag.step(); mark()", [5, 6]),
        ("metrics.record({'x': 1}, 3); metrics.record('x', 1, 4)", [3, 4]),
    ],
)
def test_one_counter_numbers_the_steps(record_run, loop, expected):
    job = record_run("def mark(**where): metrics.record('x', 1, **where)", loop)
    assert job.run.series("x").steps == expected
