"""Comparisons of runs with stack samples: the parts that changed, and the findings that are new or fixed."""

import pytest

import mldiag
from mldiag.analysis.performance.gates import run_gate
from mldiag.model.machine_use import MachineUse, MemoryUse
from mldiag.model.margins import parse_margins
from mldiag.model.step_parts import PARTS, Hotspot, Place
from mldiag.settings import load_settings
from tests.support.findings import rank_time
from tests.support.in_process_cli import user as user
from tests.support.timelines import EPOCH, NIGHT, Timeline

MODEL = {"forward": 30, "backward": 60, "optimizer": 10}


def in_python(ms, function="augment", line=12, folder="/src"):
    return {
        "python": ms,
        "hotspots": [Hotspot("python", Place(f"{folder}/train.py", line, function), ms / 10)],
    }


def store(user, run_id, night=0, clocked=True, sampled=True, more=(), **given):
    """Stores a run whose steps take as long as their parts, in milliseconds, add up to."""
    given = MODEL | given
    seconds = sum(ms for part, ms in given.items() if part in PARTS and part != "evaluation") / 1000
    waiting = given.get("input", 0) / 1000 * clocked
    times = [rank_time(**given), *more] if sampled else []
    timeline = Timeline(user.store, run_id, at=EPOCH + night * NIGHT, name="train", rank_times=times)
    timeline.steps([seconds - waiting] * 110, waiting=waiting).end()


def compared(user, base, run):
    store(user, "base", **base)
    store(user, "run", 1, **run)
    return mldiag.compare("base", "run")


@pytest.mark.parametrize(
    ("run", "kind", "text"),
    [
        ({"forward": 70}, "forward", "the forward pass"),
        ({"optimizer": 50, "evaluation": 300}, "optimizer", "the optimizer"),
        (in_python(40), "python", "your own Python, in augment (train.py:12)"),
        ({"input": 40}, "input", "waiting for input"),
        ({"input": 40, "clocked": False}, "input", "waiting for input"),  # as inside a TensorFlow graph
    ],
)
def test_without_profiles_the_samples_name_the_part(user, run, kind, text):
    found = compared(user, {}, run)
    assert [(cause.kind, cause.seconds) for cause in found.causes] == [(kind, pytest.approx(0.04))]
    assert found.summary == f"step time +40%, mostly in {text}"
    assert sum(part.run for part in found.step_parts) == pytest.approx(0.14)
    assert "other" not in [part.name for part in found.step_parts]
    assert any("Profile whole steps" in note for note in found.notes) == (kind in MODEL)


def test_a_part_that_few_samples_cannot_tell_from_noise_is_not_blamed(user):
    found = compared(user, {"samples": 40}, {"samples": 40, "forward": 40})
    assert (found.verdict, [cause.kind for cause in found.causes]) == ("slower", ["other"])


def test_samples_are_not_used_if_one_run_lacks_them_or_they_hold_much_more_than_the_steps(user):
    store(user, "base")
    store(user, "unsampled", sampled=False, forward=70)
    Timeline(user.store, "paused", rank_times=[rank_time(**MODEL, python=200)]).steps([0.14] * 110).end()
    for name in ("unsampled", "paused"):
        assert [part.name for part in mldiag.compare("base", name).step_parts] == ["other"]


@pytest.mark.parametrize(
    ("base", "run", "new", "fixed"),
    [
        ({}, {"input": 100}, ["input"], []),
        ({"input": 100}, in_python(100), ["python"], ["input"]),
        ({"input": 50}, {"input": 300}, [], []),
        (in_python(100), in_python(100, line=30, folder="/checkout"), [], []),
        (in_python(100), in_python(100, "mix"), ["python"], ["python"]),
        ({"sampled": False}, {"input": 100}, [], []),
        ({"input": 100}, {"sampled": False}, [], []),
    ],
)
def test_a_finding_is_new_only_if_the_baseline_was_measured_and_lacks_it(user, base, run, new, fixed):
    found = compared(user, base, run)
    assert ([each.kind for each in found.new_findings], [each.kind for each in found.fixed_findings]) == (
        new,
        fixed,
    )


@pytest.mark.parametrize("waste", [lambda ms: {"input": ms}, in_python])
def test_a_finding_that_only_crosses_its_threshold_is_neither_new_nor_fixed(user, waste):
    sizes = range(2, 42, 4)
    for ms in sizes:
        store(user, f"r{ms:02}", **waste(ms))
    first = next(ms for ms in sizes if mldiag.explain(f"r{ms:02}").findings)
    below, above = f"r{first - 4:02}", f"r{first:02}"
    assert mldiag.compare(below, above).new_findings == mldiag.compare(above, below).fixed_findings == []
    assert mldiag.compare("r02", "r38").new_findings


def machine(peak=30, throttled=0.0):
    memory = MemoryUse(64 * 2**30, "slurm", peak * 2**30)
    cpus = {
        "cpus": 1,
        "cpus_used": 1,
        "cpus_allowed": 8,
        "cpus_throttled": throttled,
        "threads_waiting": throttled,
    }
    return MachineUse(**cpus, seconds=60, in_steps=True, memory=memory)


@pytest.mark.parametrize(
    ("base", "run", "is_new"),
    [
        (machine(), machine(peak=4), True),
        (machine(peak=17), machine(peak=15), False),
        (None, machine(peak=4), False),
        (machine(), machine(throttled=1.0), True),
        (machine(throttled=0.08), machine(throttled=0.12), False),
    ],
)
def test_a_finding_about_the_machine_is_new_only_if_its_cause_has_clearly_grown(user, base, run, is_new):
    for name, use in (("base", base), ("run", run)):
        Timeline(user.store, name, machine=use).steps([1.0] * 60).end()
    (finding,) = mldiag.explain("run").findings
    assert mldiag.explain("base").findings == []
    assert mldiag.compare("base", "run").new_findings == [finding] * is_new


def test_the_command_and_a_gate_say_what_is_new_since_the_baseline(user):
    found = compared(user, in_python(50), {"input": 100})
    (new,), (fixed,) = found.new_findings, found.fixed_findings
    assert user.mldiag("compare", "run").stdout.splitlines()[2:4] == [
        f"new since the last good run: {new.text}",
        f"fixed since the last good run: {fixed.summary}",
    ]
    assert user.json("compare", "run")["new_findings"][0]["kind"] == "input"
    gate = run_gate([user.latest()], load_settings(), parse_margins("10%", None, None), None, None)
    assert not gate.passed and gate.headline.endswith(f"New finding: {new.text}")
