"""Stores that released versions wrote. Every later version must read them; never write them anew."""

import math
from pathlib import Path

import mldiag


def test_format_1_opens_whole():
    run = mldiag.open_store(Path(__file__).with_name("format_1")).run("Format 1")
    assert (run.name, run.config, run.hosts[0].name) == ("kept", {"lr": 0.1}, "node")
    assert [(attempt.state, attempt.exit_code) for attempt in run.attempts] == [
        ("failed", 1),
        ("succeeded", 0),
    ]
    assert (run.series("loss").steps, run.series("loss").values) == ([0, 1, 2, 3], [1, 1, 0.5, 0.5])
    assert list(map(math.isnan, run.series("損失/nan").values)) == [True] * 4
    assert run.series("step_time").timing == ["host"] * 4
    assert run.series("system/host/memory_total_bytes").values[0] > 0
    assert [line.text for line in run.logs(attempt=1)] == ["value 1.0"]
    assert [(profile.id, profile.state) for profile in run.profiles] == [("step-9", "skipped")] * 2
    assert run.problems == []
