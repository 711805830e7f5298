"""When captures start and stop. The driver is a new one, added as the guide to frameworks describes."""

import contextlib
import sys
import types

import pytest

from mldiag.probe import current
from mldiag.probe.capture import auto
from mldiag.probe.profilers import PROFILERS, script_profiler
from mldiag.probe.profilers.base import Profiler


@pytest.fixture
def captures(record_notes, monkeypatch):
    """Runs a loop. Returns the last report of each session, and what each trace holds."""
    framework = types.SimpleNamespace(traces=[], is_profiling=False, fails=False)

    class TinyProfiler(Profiler):
        name, label = "tiny", "Tiny"

        @classmethod
        def is_running(cls):
            return framework.is_profiling

        def start(self, folder, options):
            self._events = []

        def export(self):
            if framework.fails:
                raise OSError("no space")
            framework.traces.append(self._events)

        def annotation(self, name):
            self._events.append(name)
            return contextlib.nullcontext()

        _step_mark = annotation

    def start_own_profiler():
        script_profiler.script_is_starting()
        framework.is_profiling = True

    monkeypatch.setitem(PROFILERS, "tiny", TinyProfiler)
    monkeypatch.setitem(sys.modules, "tiny", framework)

    def run(loop, schedule="off", **settings):
        names = {"tiny": framework, "start_own_profiler": start_own_profiler}
        notes = record_notes(loop, settings={"profile": schedule, **settings}, **names)
        return {note["session"]: note for note in notes if note["kind"] == "capture"}, framework.traces

    return run


def states(reports):
    return {session: report["state"] for session, report in reports.items()}


@pytest.mark.parametrize(
    "loop",
    [
        "for _ in mldiag.steps(range(30)): pass",
        "for _ in range(3):\n for _ in mldiag.steps(range(10)): pass",
        "for n in range(30): mldiag.step(n)",
        "for n in range(30): metrics.record('loss', 1, step=n)",
    ],
)
def test_each_window_holds_exactly_its_steps(captures, loop):
    reports, traces = captures(loop, "3-5, 9+2, every 14 for 1")
    assert traces == [[3, 4, 5], [9, 10], [14], [28]]
    assert [(report["state"], report["reason"]) for report in reports.values()] == [("done", None)] * 4


def test_windows_that_the_loop_misses_or_cuts_say_why(captures):
    reports, traces = captures("for _ in mldiag.steps(range(25, 42)): pass", "1-2, 20-26, 40-45")
    assert traces == [[25, 26], [40, 41]]
    assert [report["reason"] for report in reports.values()] == [
        "the window was never reached: the loop went past it to step 25",
        "the first step seen in the window was 25",
        "the job ended",
    ]


def test_a_phase_is_marked_in_the_trace(captures):
    _, traces = captures("for _ in mldiag.steps(range(3)):\n with mldiag.phase('checkpoint'): pass", "1")
    assert traces == [[1, "mldiag phase begins", "mldiag phase ends"]]


def test_the_scripts_own_profiler_stops_one_capture_and_prevents_the_next(captures):
    reports, _ = captures("for n in mldiag.steps(range(12)): n == 3 and start_own_profiler()", "1-5, 8-9")
    assert (reports["steps-1-5"]["last_step"], reports["steps-1-5"]["cut_off"]) == (2, True)
    assert reports["steps-8-9"]["reason"] == "the script's own profiler was running"


def test_an_export_that_raises_fails_only_its_own_capture(captures):
    reports, traces = captures("for n in mldiag.steps(range(9)): tiny.fails = n < 4", "1-2, 5-6")
    assert (states(reports), traces) == ({"steps-1-2": "failed", "steps-5-6": "done"}, [[5, 6]])
    assert "no space" in reports["steps-1-2"]["reason"]


def test_blocks_are_numbered_until_the_budget_is_used_up(captures):
    reports, _ = captures("for _ in range(9): mldiag.profile('save')(int)()", max_captures="2")
    assert states(reports) == {"save-1": "done", "save-2": "done", "save-3": "skipped"}


def test_a_rank_that_is_not_chosen_captures_nothing(captures):
    assert captures("for _ in mldiag.steps(range(5)): pass", "1-2", profile_ranks="1") == ({}, [])


def test_a_block_that_cannot_be_profiled_says_so_once(record_run):
    (profile,) = record_run("for _ in range(1000): mldiag.profile('often')(int)()").run.profiles
    assert (profile.id, profile.state) == ("often-1", "skipped")
    assert "not using JAX, PyTorch or TensorFlow" in profile.reason


@pytest.fixture
def step_time(monkeypatch):
    """Makes every step seem to take the given time, to the schedule ``auto``."""

    def use(seconds):
        def now():
            clock = current.recorder.clock
            return clock.step * seconds + clock.paused

        monkeypatch.setattr(auto, "now", now)

    return use


@pytest.mark.parametrize(
    ("loop", "seconds", "steps"),
    [
        ("for n in range(99): mldiag.step(n)", 0.1, range(11, 16)),
        ("for n in range(99): mldiag.step(n)", 0.001, range(11, 31)),
        ("for n in range(99): mldiag.step(n)", 5, range(5, 7)),
        ("for n in range(500, 599): metrics.record('loss', 1, step=n)", 0.1, range(511, 516)),
        ("for _ in mldiag.steps(n for n in range(99)): pass", 0.1, range(11, 16)),
        ("for _ in mldiag.steps(range(400)): pass", 0.1, range(40, 45)),
        ("for _ in mldiag.steps(range(900)): pass", 0.75, range(15, 20)),
        ("for _ in mldiag.steps(range(16)): pass", 0.001, range(11, 16)),
        ("for _ in mldiag.steps(range(6)): pass", 0.1, range(3, 6)),
        ("for _ in range(9):\n for _ in mldiag.steps(range(3)): pass", 0.1, range(11, 16)),
    ],
)
def test_auto_captures_once_after_the_warm_up(captures, step_time, loop, seconds, steps):
    step_time(seconds)
    reports, traces = captures(loop, "auto")
    assert (states(reports), traces, reports["auto"]["cut_off"]) == ({"auto": "done"}, [list(steps)], False)


def test_auto_ignores_profiled_steps_and_keeps_clear_of_windows(captures, step_time):
    step_time(0.1)
    _, traces = captures("for n in range(99): mldiag.step(n)", "4-5, auto, 18-19, on slowdown for 5")
    assert traces == [[4, 5], [18, 19], [20, 21, 22, 23, 24]]


def test_auto_keeps_to_the_chosen_ranks_and_the_budget(captures):
    loop = "for _ in mldiag.steps(range(8)): pass"
    assert captures(loop, "auto", profile_ranks="1") == ({}, [])
    reports, _ = captures(loop, "1, auto", max_captures="1")
    assert states(reports) == {"step-1": "done", "auto": "skipped"}


@pytest.mark.parametrize(
    ("loop", "says"),
    [("pass", "as in 'after 10min for 20s'"), ("for n in range(3): mldiag.step(n)", "as in 2-4")],
)
def test_auto_says_what_to_write_if_the_job_has_too_few_steps(record_run, monkeypatch, loop, says):
    monkeypatch.setenv("MLDIAG_PROFILE", "auto")
    (profile,) = record_run(loop).run.profiles
    assert (profile.id, profile.state) == ("auto", "skipped") and says in profile.reason
