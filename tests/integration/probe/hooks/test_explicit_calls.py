"""How the steps that a script reports go with the detected ones. Each case is a run of one process."""

import json
from pathlib import Path

import pytest

from mldiag import metrics
from tests.integration.probe.hooks.captures import captured, updates
from tests.support.event_records import read_events
from tests.support.scenarios import WITHOUT_TENSORFLOW
from tests.support.user import User

SETUP = """
    import copy, torch
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)  # all of them are older than any run
    def update(times=1):
        for _ in range(times):
            model(torch.ones(3)).backward(); optimizer.step(); schedule.step()
    update(40)
    checkpoint = copy.deepcopy(optimizer.state_dict())
    def restore(): optimizer.load_state_dict(copy.deepcopy(checkpoint))
    def mark(**where): metrics.record("x", 1, **where)
    def case(name, code, detect="1"):
        update(2)
        os.environ["MLDIAG_DETECT"] = detect
        with mldiag.run(name=name, profile="1-2" if name in PROFILED else None):
            exec(code)
"""
# The loop, the steps of its marks, the steps that have a time, and the run's step.
CASES = {
    "no step given": ("for _ in range(3): update(); mark()", [0, 1, 2], [1, 2], 2),
    "no step, before the update": ("for _ in range(3): mark(); update()", [0, 1, 2], [1, 2], 2),
    "steps": ("for _ in mldiag.steps('abc'): update(2); mark()", [0, 1, 2], [0, 1, 2], 2),
    "steps after a warm-up": (
        "update(5)\nfor _ in mldiag.steps('abc'): update(); mark()",
        [0, 1, 2],
        [0, 1, 2],
        2,
    ),
    "step after a warm-up": (
        "update(5)\nfor _ in 'abc': mldiag.step(); update(); mark()",
        [0, 1, 2],
        [0, 1],
        2,
    ),
    "for good": ("for _ in mldiag.steps('ab'): update()\nupdate(3); mark()", [1], [0, 1], 1),
    "record": ("for n in range(3): update(); mark(step=n)", [0, 1, 2], [1, 2], 2),
    "record from 1": ("for n in range(3): update(); mark(step=n + 1)", [1, 2, 3], [2, 3], 3),
    "record before the update": ("for n in range(4): mark(step=n); update()", [0, 1, 2, 3], [1, 2, 3], 3),
    "record seldom": ("for n in (2, 5, 8): update(3); mark(step=n)", [2, 5, 8], [*range(1, 9)], 8),
    "record epochs": ("for n in range(3): update(4); mark(step=n)", [0, 1, 2], [*range(1, 12)], 11),
    "record samples": ("for n in (1, 2, 3): update(); mark(step=512 * n)", [512, 1024, 1536], [1, 2], 2),
    "record resumed": ("for n in range(80, 83): update(); mark(step=n)", [80, 81, 82], [81, 82], 82),
    "record each epoch": (
        "for n in (0, 1, 0, 1, 0): update(); mark(step=n)",
        [0, 1, 0, 1, 0],
        [1, 2, 3, 4],
        4,
    ),
    "record accumulated batches": (
        "optimizer.load_state_dict({**checkpoint, 'state': {}})\n"
        "for n in range(24): metrics.record({'loss': 1, 'x': 1}, n); n % 8 == 7 and update()",
        [*range(24)],
        [1, 2],
        2,
    ),
    "record where updates cannot be seen": (
        "update(3)\nfor n in range(8): metrics.record({'loss': 1, 'x': 1}, n)",
        [*range(8)],
        [3, 4, 5, 6, 7],
        7,
    ),
    "restored optimizer": ("restore(); mark()\nfor _ in range(3): update()", [40], [41, 42], 42),
    "restored optimizer and steps": (
        "mark(); restore()\nfor _ in mldiag.steps('ab'): update(); mark()",
        [40, 40, 41],
        [40, 41],
        41,
    ),
}


PROFILED = {"no step given": 2, "steps": 4, "steps after a warm-up": 2, "record": 2}  # updates in two steps

shares_runs = pytest.mark.xdist_group("probe-explicit-calls")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    calls = [f"case({name!r}, {code!r})" for name, (code, *_) in CASES.items()]
    with User(tmp_path_factory.mktemp("explicit")) as user:
        user.call(
            user.script(
                f"PROFILED = {PROFILED}", SETUP, *calls, "case('off', 'update(3); mark()', detect='0')"
            ),
            timeout=400,
        )
        yield {run.name: run for run in user.runs()}


@shares_runs
@pytest.mark.parametrize("name", CASES)
def test_points_keep_their_steps_and_the_real_updates_are_timed(runs, name):
    (_, marks, timed, step), run = CASES[name], runs[name]
    assert (run.series("x").steps, run.series(metrics.STEP_TIME).steps, run.step) == (marks, timed, step)


@shares_runs
@pytest.mark.parametrize(("name", "count"), PROFILED.items())
def test_a_window_follows_the_counter_that_wins(runs, name, count):
    assert (captured(runs[name]), updates(runs[name].profiles[0])) == ([(1, 2)], count)


@shares_runs
def test_detection_has_an_off_switch(runs):
    assert (runs["off"].series("x").steps, metrics.STEP_TIME in runs["off"].metric_names()) == ([0], False)


def test_a_name_that_the_script_records_wins(user):
    script = user.script(
        WITHOUT_TENSORFLOW,
        """
        import json, keras, numpy as np
        class Own(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs): metrics.record("loss", -epoch)
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse", metrics=["mae"])
        x = np.ones((3, 1))
        print(json.dumps(model.fit(x, x, batch_size=1, epochs=2, verbose=0, callbacks=[Own()]).history))
        model.evaluate(x, x, verbose=0)
    """,
    )
    history = json.loads(user.run(script, env={"KERAS_BACKEND": "jax"}).stdout)
    run = user.latest()
    assert (run.series("loss").steps, run.series("loss").values) == ([2, 5], [0, -1])
    assert (run.last_metrics["loss"], run.last_metrics["mae"]) == (-1, pytest.approx(history["mae"][-1]))
    folder = Path(run.tensorboard_dir, run.attempts[0].id)
    shown = [read_events(at).Scalars("loss") for at in (folder, folder / "detected")]
    assert [[point.step for point in points] for points in shown] == [[2, 5], list(range(6))]
