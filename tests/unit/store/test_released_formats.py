"""Stores that released versions wrote. Every later version must read them; never regenerate them."""

import math
import shutil
from pathlib import Path

import pytest

import mldiag
from tests.support.in_process_cli import user as user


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


def test_a_compacted_store_with_baselines_and_profiles_opens_whole(user):
    shutil.copytree(Path(__file__).with_name("format_1_compacted"), user.store, dirs_exist_ok=True)
    base, run = (mldiag.open_store().run(name) for name in ("night-1", "night-2"))
    assert base.series("loss").values == [1 / (step + 1) for step in range(60)]
    assert [line.text for line in run.logs()] == ["step 0", "step 20", "step 40"]
    assert [(profile.state, profile.first_step, profile.last_step) for profile in run.profiles] == [
        ("done", 30, 31)
    ]
    comparison = mldiag.compare("pinned", "night-2")
    assert (comparison.base.id, comparison.verdict, comparison.causes[0].kind) == (
        "night-1",
        "slower",
        "input",
    )
    assert [change.name for change in comparison.changes if change.kind == "config"] == ["wait"]
    assert user.json("diagnose", "night-3")["last_good"] == "night-2"
    assert [point["value"] for point in user.json("metrics", "night-2", "log/steps")] == [0, 20, 40]
    assert len(list(user.store.rglob("*.pack"))) > 1 and base.problems == run.problems == []


def test_a_run_of_format_1_can_be_edited_deleted_and_restored(user):
    shutil.copytree(Path(__file__).with_name("format_1_compacted"), user.store, dirs_exist_ok=True)
    store = mldiag.open_store()
    store.edit("night-2", name="slow", add_tags="old")
    with pytest.raises(mldiag.MLDiagError, match="pinned baseline"):
        store.delete("night-1", "slow")
    assert user.json("baseline", "show", "night-3")["last_good"] == "night-1"
    store.restore("slow")
    assert [(run.id, run.name, run.problems) for run in store.runs(tags="old")] == [("night-2", "slow", [])]


def test_format_2_opens_whole():
    store = mldiag.open_store(Path(__file__).with_name("format_2"))
    run = store.run("resumed")
    loss, batch, validation = map(run.series, ("loss", "batch", "val_loss"))
    assert (loss.values, loss.replaced.values) == ([0, 1, 2, 3.3, 4.3, 5.3, 6.3, 7.3, 8.3], [3, 4, 5])
    assert (batch.steps, batch.positions) == ([0, 1, 2] * 3, list(range(9)))
    assert (validation.steps, validation.values) == ([0, 3], [100, 103])
    assert (run.step, round(run.last_metrics["step_time"], 4)) == (8, 0.0215)
    assert [line.text for line in run.logs(attempt=1)] == ["reached 6"]
    assert run.series("system/machine/python_task_seconds").values[0] > 0
    children = [each for each in store.runs() if each.parent == "sweep"]
    assert {each.name: (each.state, each.config, each.series("loss").values) for each in children} == {
        "rate-2": ("succeeded", {"rate": 2}, [2, 3, 4]),
        "rate-0": ("failed", {"rate": 0}, [0, 1, 2]),
    }
    assert [each.problems for each in store.runs()] == [[]] * 4
