"""The schedule ``auto``, on real loops that do not mention mldiag."""

from tests.support.models import GLOO_LOOP, chrome_events
from tests.support.traces import executions
from tests.support.user import two_ranks, wait_for

# A new shape at steps 4, 8, 12 and 16 compiles the step again, each time before the steps could settle.
JAX = """
    import jax, jax.numpy as jnp, numpy

    @jax.jit
    def train_step(weights, batch):
        return weights - 0.01 * jax.grad(lambda w: jnp.tanh(batch @ w).sum())(weights)

    weights = jnp.eye(64)
    for step in range(130):
        weights = train_step(weights, numpy.ones((4 + min(step // 4, 4), 64), "float32"))
"""


def test_a_jax_loop_is_captured_after_its_last_compilation(user):
    user.run(user.script(JAX, prelude=""), "--profile", "auto")
    (profile,) = user.latest().profiles
    (capture,) = profile.parts
    assert (profile.id, profile.state) == ("auto", "done") and capture.first_step > 20
    (trace,) = user.store.rglob("*.xplane.pb")
    assert executions(trace.parent, "train_step") == capture.last_step - capture.first_step + 1


def test_pytorchs_ranks_capture_the_same_steps(user):
    script = user.script(GLOO_LOOP, prelude="")[1]
    flags = ["--profile", "auto", "--profile-ranks", "all"]
    job = user.start(user.wrapped(two_ranks(script), *flags), env={"GLOO_SOCKET_IFNAME": "lo"})

    def captured():
        profiles = [profile for run in user.runs() for profile in run.profiles]
        return next((each for each in profiles if (each.state, each.ranks) == ("done", [0, 1])), None)

    profile = wait_for(captured, 240, "the capture")
    (user.folder / "stop").touch()
    job.communicate(timeout=120)
    ((first, last),) = {(part.first_step, part.last_step) for part in profile.parts}
    assert (job.returncode, profile.id) == (0, "auto") and 3 <= first <= last < first + 5
    for stem in ("*rank0", "*rank1"):
        names = {event.get("name") for event in chrome_events(profile.path, stem)}
        assert {f"ProfilerStep#{first}", f"ProfilerStep#{last}", "aten::addmm"} <= names
