"""Schedules by the clock and on a slowdown, and the budget, in real jobs."""

from pathlib import Path

import pytest

from tests.support.models import MODELS, products
from tests.support.user import wait_for

# The loop runs until its own captures are stored, so the machine's speed does not matter.
UNTIL = """
    import glob, json
    def stored(count):
        paths = glob.glob(os.environ["MLDIAG_STORE"] + "/runs/*/status/*.json")
        captures = [capture for path in paths for capture in json.load(open(path))["captures"]]
        return sum(capture["state"] in ("done", "uploading") for capture in captures) >= count
"""


def sessions(user):
    return {profile.id: profile for profile in user.latest().profiles}


@pytest.mark.parametrize("framework", MODELS)
def test_the_clock_profiles_a_script_without_steps_and_a_window_says_why_it_did_not(user, framework):
    script = user.script(
        UNTIL,
        MODELS[framework],
        "while not stored(1): train(); time.sleep(0.002)",
        prelude="import os, time\n",
    )
    user.run(script, "--profile", "after 500ms for 3s, 100-110, after 1h for 5, on slowdown for 5")
    found = sessions(user)
    timed = found["after-500ms"]
    assert (timed.state, timed.trigger, timed.first_step) == ("done", "scheduled", None)
    assert (timed.parts[0].profiler, timed.reason) == (framework, None)
    assert products(framework, timed.path) > 0
    assert "train.py" in next(Path(timed.path).glob("*.stacks.txt")).read_text()
    for name in ("steps-100-110", "slowdown"):
        assert (found[name].state, "no step was seen" in found[name].reason) == ("skipped", True)
    assert "before 1h" in found["after-1h"].reason


def test_a_wrapper_on_a_host_without_the_chosen_rank_is_not_taken_for_that_rank(user):
    worker = user.script("time.sleep(7)", name="worker.py")
    wrapper = user.script(f"import subprocess; subprocess.run({worker}, env={{**os.environ, 'RANK': '4'}})")
    user.run(wrapper, "--profile", "after 5s for 100ms")
    assert [profile.state for profile in user.latest().profiles] == ["skipped"]


def test_a_schedule_that_chooses_none_of_the_ranks_says_so_unless_another_host_has_one(user):
    script = user.script(MODELS["jax"], "for _ in mldiag.steps(range(3)): train()")
    flags = ("--profile", "1", "--run-id", "r", "--attempt", "a", "--host")
    user.run(script, *flags, "pod-3", env={"JOB_COMPLETION_INDEX": "3"})
    assert sessions(user)["step-1"].reason == "profile_ranks is 0, and this host's ranks are 3"
    user.run(script, *flags, "pod-0", env={"JOB_COMPLETION_INDEX": "0"})
    profile = sessions(user)["step-1"]
    assert (profile.state, profile.reason, [part.host for part in profile.parts]) == ("done", None, ["pod-0"])


def test_a_capture_whose_process_is_killed_ends_and_marks_no_later_steps(user):
    loop = (
        "for n in mldiag.steps(range(int(sys.argv[1]), 30)):\n train()\n if n == 7: os.kill(os.getpid(), 9)"
    )
    script = user.script(MODELS["jax"], loop)
    command = ["sh", "-c", '"$@" 0; "$@" 8; read line', "sh", *script]
    job = user.start(user.wrapped(command, "--profile", "5-9"), stdin=-1)
    wait_for(lambda: any(r.step == 29 and r.profiles[0].state == "failed" for r in user.runs()), 120)
    step_time = user.latest().series("step_time")
    assert {step for step, slowed in zip(step_time.steps, step_time.profiled, strict=True) if slowed} == {
        5,
        6,
        8,
        9,
    }
    job.communicate("\n")


def test_the_clock_starts_steps_and_steps_start_a_duration(user):
    loop = "for _ in mldiag.steps(range(10**6)):\n train(); time.sleep(0.01)\n if stored(4): break"
    user.run(user.script(UNTIL, MODELS["jax"], loop), "--profile", "every 2s for 3, after 5 steps for 300ms")
    found = sessions(user)
    repeated = [
        p for name, p in found.items() if name.startswith("after-") and p.state == "done" and not p.cut_off
    ]
    assert len(repeated) >= 3
    assert {(p.last_step - p.first_step + 1, products("jax", p.path)) for p in repeated} == {(3, 3)}
    assert (found["from-step-5"].state, found["from-step-5"].parts[0].has_stacks) == ("done", True)


# A clock that the script moves by itself: the detector sees these step times whatever else the machine does.
PACED = """
    from mldiag.probe.recording import clock, metric_writer, step_tracker
    moment = [time.monotonic()]
    clock.monotonic = metric_writer.monotonic = step_tracker.monotonic = lambda: moment[0]
    def take(seconds): moment[0] += seconds
"""


def test_a_slowdown_is_captured_once_while_it_lasts_and_other_long_steps_are_not(user):
    loop = """
        around = mldiag.phase("Training")
        around.__enter__()
        for n in mldiag.steps(range(400)):
            train()
            take(0.2 if n < 4 else 0.15 if 200 <= n < 230 or 300 <= n < 330 else 0.05)
            if n % 40 == 39: take(5)
            if 100 <= n < 120:
                with mldiag.phase("checkpoint"): take(1)
            if 140 <= n < 160: jax.jit(lambda x: x + n)(1), take(1)
            if n == 170:
                with mldiag.phase("evaluation"):
                    for _ in range(20): mldiag.step(), take(1)
    """
    user.run(user.script(PACED, MODELS["jax"], loop), "--profile", "on slowdown for 5")
    (profile,) = sessions(user).values()
    assert (profile.trigger, profile.state, products("jax", profile.path)) == ("triggered", "done", 5)
    assert 220 < profile.first_step < profile.last_step < 235  # the evaluation has added 20 to the numbers
    assert profile.reason == "step time rose from 50 ms to 150 ms"


@pytest.mark.parametrize(
    ("limit", "word"), [("MLDIAG_MAX_CAPTURES", "captures"), ("MLDIAG_MAX_CAPTURE_BYTES", "bytes")]
)
def test_nothing_begins_once_the_budget_is_used_up(user, limit, word):
    loop = "for _ in mldiag.steps(range(50)): train()\nfor _ in range(9): mldiag.profile('block')(train)()"
    user.run(user.script(MODELS["jax"], loop), "--profile", "every 5 for 1, 42", env={limit: "1"})
    found = sessions(user)
    assert {name: p.state for name, p in found.items()} == {
        "step-5": "done",
        **dict.fromkeys(("step-10", "step-42", "block-1"), "skipped"),
    }
    assert f"budget of {word}" in found["step-42"].reason
