"""A capture keeps to a memory budget, and to what is free under the job's limit."""

from tests.support.limits import CGROUP_LIMIT, in_cgroup
from tests.support.models import MODELS, chrome_events
from tests.support.user import warnings_in

MIB = 2**20
PEAK = "import resource\ndef peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024"
OPERATORS = """
    import torch
    state = torch.ones(1)
    def train(operators=5000):
        for _ in range(operators): state.neg_()
"""


def negations(profile):
    return sum(event.get("name") == "aten::neg_" for event in chrome_events(profile.path))


def test_a_long_capture_ends_at_its_budget_with_whole_steps_and_the_jobs_own_growth_does_not_count(user):
    loop = """
        for step in mldiag.steps(range(60)):
            train(5000 if step < 50 else 10)
            if step == 1: before = peak()
            if step == 50: print(peak() - before)
            if step == 53: held = bytearray(b"x") * (100 * 2**20)
    """
    script = user.script(PEAK, OPERATORS, loop)
    done = user.run(script, "--profile", "2-49, 52-57", "--profile-options", "max_memory=50MiB")
    long, short = user.latest().profiles
    assert (long.state, long.cut_off, long.first_step) == ("done", True, 2)
    assert 4 <= long.last_step < 10
    assert negations(long) == 5000 * (long.last_step - 1)
    assert "memory budget of 50.0 MiB" in long.reason
    assert "memory budget" in done.stderr
    assert int(done.stdout) < 60 * MIB
    assert (short.state, short.cut_off, short.last_step) == ("done", False, 57)


def test_jaxs_capture_has_a_budget_too(user):
    loop = """
        repeat = jax.jit(lambda x: jax.lax.fori_loop(0, 500, lambda _, m: jnp.tanh(m @ m), x))
        for step in mldiag.steps(range(100)):
            repeat(state).block_until_ready()
    """
    user.run(user.script(MODELS["jax"], loop), "--profile", "2-99", "--profile-options", "max_memory=50MiB")
    (profile,) = user.latest().profiles
    assert (profile.state, profile.cut_off, "memory budget" in profile.reason) == ("done", True, True)
    assert 4 <= profile.last_step < 50


def test_a_job_near_a_real_limit_survives_its_captures(small_cgroup, user):
    loop = """
        from mldiag.probe.capture.memory import FreeMemory
        held = []
        def leave_free(mib):
            held.clear()
            while FreeMemory().measure() > mib * 2**20:
                held.append(bytearray(b"x") * 2**20)

        @torch.jit.script
        def uninterrupted(state):
            for _ in range(150_000):
                state.neg_()

        leave_free(130)
        for step in mldiag.steps(range(40)):
            if step == 31: train(300_000)
            elif step == 33: uninterrupted(state)
            elif step == 37: leave_free(25)
            else: train(5000 if step < 31 else 10)
        held.clear()
    """
    (small_cgroup / "memory.limit_in_bytes").write_text(str(2 * CGROUP_LIMIT))
    command = user.wrapped(user.script(OPERATORS, loop), "--profile", "1-29, 31, 33, 35, 39")
    done = user.call(in_cgroup(small_cgroup, command))
    many_steps, long_step, native_step, small_step, no_room = user.latest().profiles
    assert (many_steps.state, many_steps.cut_off) == ("done", True)
    assert "too little for a longer capture" in many_steps.reason
    assert (long_step.state, "memory" in long_step.reason) in (("skipped", True), ("failed", True))
    assert (native_step.state, "the trace needed about" in native_step.reason) == ("failed", True)
    assert (small_step.state, negations(small_step)) == ("done", 10)
    assert (no_room.state, "too little for a profiler" in no_room.reason) == ("skipped", True)
    assert all("memory" in warning for warning in warnings_in(done.stderr))
