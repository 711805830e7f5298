"""Which blocks of one process become child runs."""

import contextlib

import mldiag
from tests.support.agent_helpers import family, flat, points


def train(loss, steps=3):
    for _ in mldiag.steps(range(steps)):
        mldiag.metrics.record({"loss": loss})


def test_a_single_block_and_its_restart_join_the_task(user, watched):
    with watched():
        train(1)
        for attempt in range(2):
            with (
                contextlib.suppress(AssertionError),
                mldiag.run(name="only", config={"rate": 1}),
                mldiag.run(config={"depth": 2}),
            ):
                train(2)
                assert attempt
    (run,) = user.runs()
    assert (run.name, run.config, run.step) == ("only", {"rate": 1, "depth": 2}, 8)
    assert points(run) == list(enumerate([1] * 3 + [2] * 6))


def test_sibling_blocks_are_child_runs_that_count_their_own_steps(user, watched):
    with watched() as job:
        train(7, steps=5)
        for fold in (1, 2):
            with mldiag.run(name=f"fold-{fold}"):
                train(fold)
    parent, children = family(user)
    assert points(parent) == flat(7, 5)
    assert {name: points(run) for name, run in children.items()} == {f"fold-{n}": flat(n, 3) for n in (1, 2)}
    assert job.report.children[0] == "2 child runs: 2 succeeded"
