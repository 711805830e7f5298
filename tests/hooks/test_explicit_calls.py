"""What a script reports by itself wins over what is detected. Each case is a run of one process."""

import json
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mldiag import metrics
from tests.hooks.captures import captured, updates
from tests.support.user import User

SETUP = """
    import torch
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)  # all of them are older than any run
    def update(times=1):
        for _ in range(times):
            model(torch.ones(3)).backward(); optimizer.step(); schedule.step()
    def mark(**where): metrics.record("x", 1, **where)
    def case(name, code, detect="1"):
        update(2)
        os.environ["MLDIAG_DETECT"] = detect
        with mldiag.run(name=name, profile="1-2" if name in PROFILED else None):
            exec(code)
"""
# The loop, the steps of its marks, and the steps that have a time.
CASES = {
    "no step given": ("for _ in range(3): update(); mark()", [0, 1, 2], [1, 2]),
    "steps": ("for _ in mldiag.steps('abc'): update(2); mark()", [0, 1, 2], [0, 1, 2]),
    "steps after a warm-up": (
        "update(5)\nfor _ in mldiag.steps('abc'): update(); mark()",
        [0, 1, 2],
        [0, 1, 2],
    ),
    "step after a warm-up": ("update(5)\nfor _ in 'abc': mldiag.step(); update(); mark()", [0, 1, 2], [0, 1]),
    "for good": ("for _ in mldiag.steps('ab'): update()\nupdate(3); mark()", [1], [0, 1]),
    "record": ("for n in range(3): update(); mark(step=n)", [0, 1, 2], [1, 2]),
    "record from 1": ("for n in range(3): update(); mark(step=n + 1)", [1, 2, 3], [2, 3]),
    "record seldom": ("for n in (2, 5, 8): update(3); mark(step=n)", [2, 5, 8], [5, 8]),
    "record epochs": ("for n in range(3): update(4); mark(step=n)", [0, 1, 2], [1, 2]),
}


PROFILED = {"no step given": 2, "steps": 4, "steps after a warm-up": 2, "record": 2}  # updates in two steps


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    calls = [f"case({name!r}, {code!r})" for name, (code, _, _) in CASES.items()]
    with User(tmp_path_factory.mktemp("explicit")) as user:
        user.call(
            user.script(
                f"PROFILED = {PROFILED}", SETUP, *calls, "case('off', 'update(3); mark()', detect='0')"
            ),
            timeout=400,
        )
        yield {run.name: run for run in user.runs()}


@pytest.mark.parametrize("name", CASES)
def test_the_counter_and_the_step_times_are_the_scripts(runs, name):
    (_, marks, timed), run = CASES[name], runs[name]
    assert (run.series("x").steps, run.series(metrics.STEP_TIME).steps, run.step) == (marks, timed, marks[-1])


@pytest.mark.parametrize(("name", "count"), PROFILED.items())
def test_a_window_follows_the_counter_that_wins(runs, name, count):
    assert (captured(runs[name]), updates(runs[name].profiles[0])) == ([(1, 2)], count)


def test_detection_has_an_off_switch(runs):
    assert (runs["off"].series("x").steps, metrics.STEP_TIME in runs["off"].metric_names()) == ([0], False)


def test_a_name_that_the_script_records_wins(user):
    script = user.script("""
        import json, keras, numpy as np
        class Own(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs): metrics.record("loss", -epoch)
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse", metrics=["mae"])
        x = np.ones((3, 1))
        print(json.dumps(model.fit(x, x, batch_size=1, epochs=2, verbose=0, callbacks=[Own()]).history))
        model.evaluate(x, x, verbose=0)
    """)
    history = json.loads(user.run(script, env={"KERAS_BACKEND": "jax"}).stdout)
    run = user.latest()
    assert (run.series("loss").steps, run.series("loss").values) == ([2, 5], [0, -1])
    assert (run.last_metrics["loss"], run.last_metrics["mae"]) == (-1, pytest.approx(history["mae"][-1]))
    folder = Path(run.tensorboard_dir, run.attempts[0].id)
    shown = [EventAccumulator(str(at)).Reload().Scalars("loss") for at in (folder, folder / "detected")]
    assert [[point.step for point in points] for points in shown] == [[2, 5], list(range(6))]
