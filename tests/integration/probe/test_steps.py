"""The step counter, and step time."""

import statistics

import pytest

from mldiag import metrics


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
def test_one_counter_numbers_the_steps(user, loop, expected):
    user.run(user.script("def mark(**where): metrics.record('x', 1, **where)", loop))
    assert user.latest().series("x").steps == expected


# These read the clock inside the job and compare, so a slow machine changes nothing.
@pytest.mark.parametrize(
    ("loop", "steps"),
    [
        ("for _ in mldiag.steps(range(10)): work()", range(10)),
        ("for _ in mldiag.steps(work() for _ in range(10)): pass", range(10)),
        ("for n in range(10): mldiag.step(n); work()", range(9)),
        ("for n in range(10): work(); metrics.record('x', 1, step=n)", range(1, 10)),
        ("for n in range(10): work(); n % 3 or metrics.record('x', 1, step=n)", [3, 6, 9]),
    ],
)
def test_step_time_is_measured_and_marked_as_the_hosts(user, loop, steps):
    done = user.run(
        user.script(
            """
        def work():
            began = time.perf_counter(); time.sleep(0.05); print(time.perf_counter() - began)
    """,
            loop,
        )
    )
    series = user.latest().series(metrics.STEP_TIME)
    assert (series.steps, set(series.timing)) == (list(steps), {"host"})
    truth = statistics.median(map(float, done.stdout.split()))
    assert statistics.median(series.values) == pytest.approx(truth, rel=0.25)


def test_a_phase_is_timed_and_kept_out_of_step_time(user):
    user.run(
        user.script("""
        with mldiag.phase("all"):
            for step in mldiag.steps(range(3)):
                time.sleep(0.05)
                if step == 1:
                    with mldiag.phase("checkpoint"), mldiag.phase("upload"):
                        time.sleep(1)
    """)
    )
    run = user.latest()
    assert run.series("phase/checkpoint").steps == [1]
    assert run.series("phase/checkpoint").values[0] >= 1
    assert [0.05 <= seconds < 0.9 for seconds in run.series(metrics.STEP_TIME).values] == [True] * 3


ASYNCHRONOUS = """
    import jax, jax.numpy as jnp
    work = jax.jit(lambda m: (m := jax.lax.fori_loop(0, 20, lambda _, m: jnp.tanh(m @ m), m), m.sum()))
    matrix, loss = jax.block_until_ready(work(jnp.eye(400)))
    began = time.perf_counter()
    for step in mldiag.steps(range(21)):
        matrix, loss = work(matrix)
        {}
    loss.block_until_ready()
    print(time.perf_counter() - began)
"""


@pytest.mark.parametrize("every", [1, 5])
def test_an_asynchronous_loop_that_records_a_device_value_gets_the_true_step_time(user, every):
    done = user.run(user.script(ASYNCHRONOUS.format(f"step % {every} or metrics.record('loss', loss)")))
    series = user.latest().series(metrics.STEP_TIME)
    assert (series.steps, set(series.timing)) == (list(range(0, 21, every)), {"device"})
    total = series.values[0] + every * sum(series.values[1:])
    assert total == pytest.approx(float(done.stdout), rel=0.15)
    assert user.json("show", "latest")["step_timing"] == "device"


def test_an_asynchronous_loop_without_a_device_value_is_marked_host_timed(user):
    done = user.run(user.script(ASYNCHRONOUS.format("metrics.record('lr', 0.1)")))
    assert {point["timing"] for point in user.json("metrics", "latest", metrics.STEP_TIME)} == {"host"}
    assert "(host-timed)" in done.stderr
