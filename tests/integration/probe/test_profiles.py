"""Captures with the real JAX profiler, read back with XProf's reader."""

import signal
from pathlib import Path

import pytest

from tests.support.scenarios import run_scenarios, scenario
from tests.support.traces import executions, marked_steps
from tests.support.user import warnings_in

# Slow enough on the device that the host runs many steps ahead.
MODEL = """
    import jax, jax.numpy as jnp

    @jax.jit
    def train_step(matrix):
        matrix = jnp.tanh(jnp.tanh(matrix @ matrix) @ matrix)
        return matrix, matrix.sum()

    state = jnp.eye(250)

    def train():
        global state
        state, loss = train_step(state)
        return loss
"""


SCHEDULE = "100-110, 20+5, every 125 for 2, 60"
LOOPS = {
    "steps": "for _ in mldiag.steps(range(260)): metrics.record('loss', train())",
    "epochs": "for _ in range(5):\n for _ in mldiag.steps(range(52)): train()",
    "step": "for n in range(260): mldiag.step(n); train()",
    "record": "for n in range(260): metrics.record('loss', train(), step=n)",
}
SELDOM = "for n in range(201):\n loss = train()\n if n % 50 == 0: metrics.record('loss', loss, step=n)"
OWN_PROFILER = """
    from jax.profiler import start_trace, stop_trace
    options = jax.profiler.ProfileOptions()
    options.host_tracer_level = 2
    for n in mldiag.steps(range(30)):
        if n == 1: start_trace("before")
        if n == 8: stop_trace()
        if n == 12:
            with jax.profiler.trace("during", profiler_options=options):
                train().block_until_ready()
        else:
            train()
"""
STOP_RAISES = """
    real = jax.profiler.stop_trace
    def broken():
        jax.profiler.stop_trace = real
        raise OSError("no space")
    jax.profiler.stop_trace = broken
    for _ in mldiag.steps(range(10)): train()
"""
BLOCKS = """
    with mldiag.profile("export"): train()
    mldiag.profile("export")(lambda: [train(), train()])()
    capture = mldiag.profile("by hand").start()
    train(), train(), train()
    capture.stop()
    train()
"""
BASELINE = "metrics.record('baseline', 1, step=0)\nfor _ in mldiag.steps(range(5)): train()"
BASELINE_STEPS = {"0": [0], "0-1": [0, 1], "1-2": [1, 2]}

shares_jobs = pytest.mark.xdist_group("probe-profiles")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    scenarios = {
        **{name: scenario(loop, profile=SCHEDULE) for name, loop in LOOPS.items()},
        **{f"baseline {schedule}": scenario(BASELINE, profile=schedule) for schedule in BASELINE_STEPS},
        "seldom": scenario(SELDOM, profile="60-70, 100-110"),
        "own profiler": scenario(OWN_PROFILER, profile="3-5, 10-15, 20-21"),
        "stop raises": scenario(STOP_RAISES, profile="1-2, 5-6"),
        "blocks": scenario(BLOCKS, profile="off"),
    }
    return run_scenarios(tmp_path_factory, MODEL, scenarios)


def profiled(user, loop, schedule, *flags, **options):
    done = user.run(user.script(MODEL, loop), "--profile", schedule, *flags, **options)
    return done, {profile.id: profile for profile in user.latest().profiles}


def held(profile):
    return profile.state, profile.first_step, profile.last_step, executions(profile.path, "train_step")


@shares_jobs
@pytest.mark.parametrize("loop", LOOPS)
def test_a_schedule_captures_exactly_its_steps(jobs, loop):
    found = jobs[loop].profiles
    windows = [(20, 24), (60, 60), (100, 110), (125, 126), (250, 251)]
    assert [held(p) for p in found.values()] == [("done", a, b, b - a + 1) for a, b in windows]
    assert marked_steps(found["steps-100-110"].path) == list(range(100, 111))
    assert not any(profile.cut_off or profile.reason for profile in found.values())
    assert warnings_in(jobs[loop].stderr) == []


def test_a_sidecar_captures_and_a_wrappers_schedule_beats_the_scripts(user):
    script = user.script(
        MODEL,
        """
        with mldiag.run(name="mine", config={"a": 1, "b": 1}, profile="2-4"):
            for _ in mldiag.steps(range(10)): train()
    """,
    )
    user.call(script)
    assert [held(profile) for profile in user.latest().profiles] == [("done", 2, 4, 3)]
    user.run(script)
    assert (user.latest().name, [p.id for p in user.latest().profiles]) == ("mine", ["steps-2-4"])
    user.run(script, "--profile", "7", "--name", "theirs", "--config", "b=2")
    run = user.latest()
    assert (run.name, run.config, [p.id for p in run.profiles]) == ("theirs", {"a": 1, "b": 2}, ["step-7"])
    assert len(user.runs()) == 3


@shares_jobs
def test_a_loop_that_logs_seldom_is_told_what_it_got(jobs):
    found = jobs["seldom"].profiles
    assert held(found["steps-100-110"]) == ("done", 101, 150, 50)
    assert "no step between 110 and 150" in found["steps-100-110"].reason
    assert (found["steps-60-70"].state, found["steps-60-70"].path) == ("skipped", None)
    assert "went past it" in found["steps-60-70"].reason


def test_a_loop_that_resumes_late_and_ends_early_is_told_what_it_got(user):
    _, found = profiled(user, "for _ in mldiag.steps(range(25, 42)): train()", "1-2, 5, 20-26, 40-45, 90")
    for name in ("steps-1-2", "step-5", "step-90"):
        assert found[name].state == "skipped"
        assert "never reached" in found[name].reason
    assert (*held(found["steps-20-26"]), found["steps-20-26"].cut_off) == ("done", 25, 26, 2, True)
    assert (*held(found["steps-40-45"]), found["steps-40-45"].cut_off) == ("done", 40, 41, 2, True)


def test_an_empty_trace_and_a_kill_during_a_capture_are_flagged(user):
    loop = "for n in mldiag.steps(range(9)):\n if n == 6: os.kill(os.getpid(), 9)"
    done, found = profiled(user, loop, "1-2, 5-7", check=False)
    assert done.returncode == -signal.SIGKILL
    assert (found["steps-1-2"].state, found["steps-5-7"].state) == ("failed", "failed")
    assert "empty" in found["steps-1-2"].reason
    assert found["steps-5-7"].cut_off


@shares_jobs
def test_the_scripts_own_profiler_always_wins(jobs):
    done, found = jobs["own profiler"], jobs["own profiler"].profiles
    assert found["steps-3-5"].state == "skipped"
    assert found["steps-3-5"].reason == "the script's own profiler was running"
    assert (*held(found["steps-10-15"]), found["steps-10-15"].cut_off) == ("done", 10, 11, 2, True)
    assert held(found["steps-20-21"]) == ("done", 20, 21, 2)
    assert executions(next((done.user.folder / "during/plugins/profile").iterdir()), "train_step") == 1
    assert warnings_in(done.stderr) == []


@shares_jobs
def test_training_goes_on_when_stopping_raises_and_the_next_capture_works(jobs):
    found = jobs["stop raises"].profiles
    assert found["steps-1-2"].state == "failed"
    assert "no space" in found["steps-1-2"].reason
    assert held(found["steps-5-6"]) == ("done", 5, 6, 2)
    assert len(warnings_in(jobs["stop raises"].stderr)) == 1


def test_training_goes_on_when_stopping_blocks(user):
    loop = """
        mldiag.probe.capture.scheduler._EXPORT_SECONDS_AT_EXIT = 0.5
        jax.profiler.stop_trace = lambda: time.sleep(600)
        for _ in mldiag.steps(range(10)): train()
    """
    done, found = profiled(user, loop, "1-2, 5-6")
    assert (user.latest().state, user.latest().step) == ("succeeded", 9)
    assert "stalled" in found["steps-1-2"].reason
    assert [profile.state for profile in found.values()] == ["failed", "skipped"]
    assert len(warnings_in(done.stderr)) == 1


def test_a_job_without_jax_is_told_why_and_jax_is_not_started_for_it(user):
    script = user.script("""
        import jax
        for _ in mldiag.steps(range(5)): pass
        assert not jax._src.xla_bridge.backends_are_initialized()
    """)
    user.run(script, "--profile", "1-2")
    (profile,) = user.latest().profiles
    assert profile.state == "skipped"
    assert "not using JAX" in profile.reason


def test_chosen_ranks_capture_into_one_session_without_colliding(user):
    script = user.script(MODEL, "for _ in mldiag.steps(range(5)): train()")
    ranks = ["sh", "-c", 'for r in 0 1 2; do RANK=$r "$@" & done; wait', "sh", *script]
    user.run(ranks, "--profile", "1-2", "--profile-ranks", "0,2", "--host", "node")
    (profile,) = user.json("profiles", "latest")
    assert (profile["state"], profile["hosts"], profile["ranks"]) == ("done", ["node"], [0, 2])
    traces = sorted(path.name for path in Path(profile["path"]).glob("*.xplane.pb"))
    assert traces == ["node-rank0.xplane.pb", "node-rank2.xplane.pb"]


@shares_jobs
def test_profile_is_a_block_a_decorator_and_a_pair_of_calls(jobs):
    assert [(p.trigger, *held(p)) for p in jobs["blocks"].profiles.values()] == [
        ("programmatic", "done", None, None, count) for count in (1, 2, 3)
    ]


@shares_jobs
@pytest.mark.parametrize(("schedule", "steps"), BASELINE_STEPS.items())
def test_a_baseline_recorded_before_the_loop_spoils_no_capture(jobs, schedule, steps):
    (profile,) = jobs[f"baseline {schedule}"].profiles.values()
    assert (*held(profile), profile.reason) == ("done", steps[0], steps[-1], len(steps), None)
    assert marked_steps(profile.path) == steps
