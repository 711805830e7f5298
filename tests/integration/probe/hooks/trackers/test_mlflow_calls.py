"""What mldiag takes from a script's calls to the real MLflow, and how it tells several MLflow runs apart."""

import math
import textwrap

import pytest

from tests.support.isolation import quiet_environment, without_network
from tests.support.user import MLDIAG, User, warnings_in

# MLflow is slow to import, so each case is a run in one process, which has imported it beforehand.
SETUP = """
    import pickle, threading, numpy, optuna, mlflow
    from mlflow import MlflowClient, log_metric as imported_early
    from mlflow.entities import Metric, Param
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    client = MlflowClient()
    def train(rate, steps=2):
        mlflow.log_param("rate", rate)
        for step in mldiag.steps(range(steps)):
            mlflow.log_metric("loss", rate + step, step=step)
"""
CASES = {
    "calls": """
        with mlflow.start_run() as run:
            assert mlflow.log_param("rate", 1e-5) == 1e-5
            mlflow.log_params({"layers": [1, 2], "bias": True, "id": "007", "api_key": "dummy-1234-value"})
            client.log_param(run.info.run_id, key="name", value="it's")
            mlflow.log_metric("loss", 5, step=0)
            imported_early("loss", numpy.float32(4), 1)
            values = {"loss": 3, "odd": float("nan"), "system/cpu": 9}
            mlflow.log_metrics(values, step=2, synchronous=False).wait()
            client.log_metric(run.info.run_id, "loss", "2", step=3, synchronous=False).wait()
            batch = [Metric("loss", 1, 1, 4), Metric("loss", 0, 1, 5)]
            client.log_batch(run_id=run.info.run_id, metrics=batch, params=[Param("size", "8")])
            for refused in (lambda: mlflow.log_metric("a@b", 1), lambda: mlflow.log_param("size", 9)):
                try:
                    refused()
                except mlflow.MlflowException:
                    print("refused")
        assert len(client.get_metric_history(run.info.run_id, "loss")) == 6
        assert pickle.loads(pickle.dumps(MlflowClient.log_metric)) is MlflowClient.log_metric
    """,
    "without steps": """
        with mlflow.start_run() as run:
            for step in mldiag.steps(range(3)):
                imported_early("a", step)
                mlflow.log_metrics({"b": step}, run_id=run.info.run_id)
                client.log_metric(run.info.run_id, "c", step)
            mlflow.log_metric("epoch_loss", 1, step=0)
    """,
    "reopened": """
        with mlflow.start_run(run_name="mine") as run:
            train(1)
        try:
            with mlflow.start_run(run_id=run.info.run_id):
                mlflow.log_metric("accuracy", 0.5, step=1)
                raise ValueError
        except ValueError:
            pass
    """,
    "sweep": """
        for rate in (10, 20, 30):
            try:
                with mlflow.start_run(run_name=f"rate-{rate}") as run:
                    first = run if rate == 10 else first
                    train(rate)
                    assert rate != 10, "diverged"
            except AssertionError:
                pass
        with mlflow.start_run(run_id=first.info.run_id):
            mlflow.log_metric("accuracy", 0.5, step=1)
    """,
    "nested": """
        with mlflow.start_run(run_name="search") as parent:
            mlflow.log_param("method", "grid")
            for rate in (10, 20):
                with mlflow.start_run(run_name=f"rate-{rate}", nested=True):
                    train(rate)
                    mlflow.log_metric("tried", rate, step=rate, run_id=parent.info.run_id)
            mlflow.log_metric("best", 11, step=0)
    """,
    "in loops": """
        from mldiag.probe import current
        from mldiag.probe.recording.detection import StepSource
        for rate in (10, 20):  # in the order of a Trainer's hooks and its MLflow callback
            detection = current.recorder.detection
            detection.add_config("TrainingArguments", {"optimizer_rate": rate})
            leave = detection.enter_loop(object())
            detection.start_at(StepSource.LOOP, 0)
            with mlflow.start_run(run_name=f"rate-{rate}"):
                mlflow.log_params({"rate": rate, "optimizer_rate": rate})
                for step in range(2):
                    detection.begin_step(step), detection.end_step(step)
                    mlflow.log_metric("loss", rate + step, step=step)
                    detection.record({"loss": rate + step}, step)
            leave()
    """,
    "interleaved": """
        ids = {rate: client.create_run("0", run_name=f"rate-{rate}").info.run_id for rate in (10, 20)}
        for step in range(2):
            for rate, run_id in ids.items():
                client.log_param(run_id, "rate", rate)
                client.log_metric(run_id, "loss", rate + step, step=step)
    """,
    "threads": """
        together = threading.Barrier(2)
        def work(rate):
            with mlflow.start_run(run_name=f"rate-{rate}"):
                together.wait()
                train(rate)
        threads = [threading.Thread(target=work, args=(rate,)) for rate in (10, 20)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """,
    "in a block": """
        with mldiag.run(name="inner"):
            for rate in (10, 20):
                with mlflow.start_run(run_name=f"rate-{rate}"):
                    train(rate)
    """,
    "in two blocks": """
        for rate in (10, 20):
            with mldiag.run(name=f"rate-{rate}"), mlflow.start_run():
                train(rate)
    """,
    "in trials": """
        def objective(trial):
            with mlflow.start_run(run_name="ignored"):
                train(10 * (trial.number + 1))
            return 0
        optuna.create_study().optimize(objective, n_trials=2)
        with mlflow.start_run(run_name="final"):
            mlflow.log_metric("best", 11, step=0)
    """,
    "before trials": """
        with mlflow.start_run():
            mlflow.log_metric("baseline", 1, step=0)
        optuna.create_study().optimize(lambda trial: 0, n_trials=2)
    """,
    "upload afterwards": """
        with mlflow.start_run():
            train(1, steps=3)
        mlflow.log_text("done", "notes.txt")
        mldiag.metrics.record({"accuracy": 0.5})
        mlflow.end_run()
    """,
    "three stages": """
        with mlflow.start_run(run_name="prepare"):
            mlflow.log_params({"rate": 7, "rows": 100})
        with mlflow.start_run(run_name="train") as trained:
            train(1, steps=3)
            mlflow.log_param("id", trained.info.run_id + "x")
        with mlflow.start_run(run_name="evaluate"):
            mlflow.log_param("rate", 8)
            mlflow.log_metric("accuracy", 0.5)
    """,
    "two evaluations": """
        with mlflow.start_run():
            mlflow.log_metric("rows", 100)
        with mlflow.start_run():
            train(1, steps=3)
        for value in (1, 2):
            with mlflow.start_run():
                mlflow.log_metric("test_gain", value)
        mldiag.metrics.record({"accuracy": 0.5})
    """,
    "diverged at once": """
        with mlflow.start_run(run_name="good"):
            train(1)
        with mlflow.start_run(run_name="bad"):
            mlflow.log_metric("loss", float("nan"))
    """,
    "without any steps": """
        for rate in (10, 20):
            with mlflow.start_run(run_name=f"rate-{rate}"):
                mlflow.log_param("rate", rate)
                mlflow.log_metric("test_gain", rate)
    """,
    "autolog": """
        from sklearn.linear_model import Ridge
        mlflow.sklearn.autolog(log_models=False, log_datasets=False)
        Ridge(alpha=0.5).fit([[0], [1]], [0, 1])
    """,
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each case's run and its children, by the case's name."""
    with User(tmp_path_factory.mktemp("mlflow")) as user:
        cases = {name: textwrap.dedent(code) for name, code in CASES.items()}
        each = (
            f"for _name, _code in {cases!r}.items():\n    with mldiag.run(name=_name):\n        exec(_code)"
        )
        script = user.script(SETUP, each)
        done = user.call(without_network(script), env=quiet_environment(user.folder), timeout=550)
    (warning,) = warnings_in(done.stderr)
    assert "in bad, loss is NaN" in warning and done.stdout.split() == ["refused"] * 2
    assert b"dummy-1234-value" not in user.stored_bytes()
    found = {run.id: run for run in user.runs()}
    return {r.name: (r, [found[child] for child in r.children]) for r in found.values() if not r.parent}


def curve(run, name):
    series = run.series(name)
    return list(zip(series.steps, series.values, strict=True))


def test_each_accepted_value_is_recorded_once(runs):
    run, children = runs["calls"]
    assert curve(run, "loss") == [(step, 5 - step) for step in range(6)]
    assert math.isnan(run.last_metrics["odd"]) and not children
    assert not {"system/cpu", "a@b"} & set(run.metric_names())
    config = {key: run.config[key] for key in ("rate", "layers", "bias", "id", "name", "size")}
    assert config == {"rate": 1e-5, "layers": [1, 2], "bias": True, "id": "007", "name": "it's", "size": 8}
    (noted,) = [each for each in run.writers()[0].tracker_runs if each["id"]]
    assert (len(noted["id"]), noted["address"]) == (32, "sqlite:///mlflow.db")


def test_a_value_without_a_step_gets_the_current_one_and_step_0_stays(runs):
    run, _ = runs["without steps"]
    assert [curve(run, name) for name in "abc"] == [[(0, 0), (1, 1), (2, 2)]] * 3
    assert curve(run, "epoch_loss") == [(0, 1)]


def test_a_single_run_changes_nothing_even_if_it_is_reopened_and_fails(runs):
    run, children = runs["reopened"]
    assert (run.state, children, run.config["rate"]) == ("succeeded", [], 1)
    assert (run.last_metrics["loss"], run.last_metrics["accuracy"]) == (2, 0.5)


@pytest.mark.parametrize(
    "case", ["sweep", "nested", "in loops", "interleaved", "threads", "in a block", "in two blocks"]
)
def test_several_runs_become_child_runs(runs, case):
    run, children = runs[case]
    rates = (10, 20, 30) if case == "sweep" else (10, 20)
    assert sorted((child.name, child.config["rate"], curve(child, "loss")) for child in children) == [
        (f"rate-{rate}", rate, [(0, rate), (1, rate + 1)]) for rate in rates
    ]
    assert [child.state for child in children if child.state != "succeeded"] == ["failed"] * (case == "sweep")
    assert (run.state, "rate" in run.config, "loss" in run.metric_names()) == ("succeeded", False, False)


def test_a_value_goes_to_the_run_that_it_was_logged_to(runs):
    _, (first, second, _) = runs["sweep"]
    assert (curve(first, "accuracy"), first.attempts[0].error) == ([(1, 0.5)], "AssertionError: diverged")
    assert second.series("step_time").steps == [0, 1]
    found = [
        (child.config["optimizer_rate"], child.series("step_time").steps) for child in runs["in loops"][1]
    ]
    assert found == [(10, [0, 1]), (20, [0, 1])]
    parent, children = runs["nested"]
    assert (curve(parent, "tried"), parent.last_metrics["best"]) == ([(10, 10), (20, 20)], 11)
    assert parent.config["method"] == "grid" and "tried" not in children[0].metric_names()


def test_trials_stay_the_only_child_runs(runs):
    run, children = runs["in trials"]
    assert [(child.name, child.last_metrics["loss"]) for child in children] == [
        ("trial-0", 11),
        ("trial-1", 21),
    ]
    assert run.last_metrics["best"] == 11
    run, children = runs["before trials"]
    assert ([child.name for child in children], run.last_metrics["baseline"]) == (["trial-0", "trial-1"], 1)


@pytest.mark.parametrize("case", ["upload afterwards", "three stages", "two evaluations"])
def test_runs_that_do_not_train_are_part_of_the_task(runs, case):
    run, children = runs[case]
    assert (children, run.step, run.config["rate"], run.last_metrics["loss"]) == ([], 2, 1, 3)
    assert (curve(run, "loss"), curve(run, "accuracy")) == ([(0, 1), (1, 2), (2, 3)], [(2, 0.5)])
    assert run.writers()[0].last_steps["accuracy"] == 2


def test_the_run_that_trains_is_the_one_to_publish_to(runs):
    run, _ = runs["three stages"]
    first, *others = (each["id"] for each in run.writers()[0].tracker_runs if each["id"])
    assert (first + "x", len(others), run.config["rows"]) == (run.config["id"], 2, 100)


def test_runs_without_steps_are_a_sweep_if_they_log_the_same_names(runs):
    run, children = runs["without any steps"]
    found = [(child.name, child.config["rate"], curve(child, "test_gain")) for child in children]
    assert found == [("rate-10", 10, [(0, 10)]), ("rate-20", 20, [(0, 20)])]
    assert (run.last_metrics, run.config) == ({}, {})


def test_a_trial_whose_first_loss_is_not_finite_is_a_child(runs):
    run, children = runs["diverged at once"]
    assert ([child.name for child in children], run.last_metrics) == (["good", "bad"], {})


def test_autologging(runs):
    run, children = runs["autolog"]
    assert (run.config["alpha"], len(curve(run, "training_score")), children) == (0.5, 1, [])


def test_the_only_run_that_trains_can_still_be_stopped_for_its_loss(user):
    script = user.script(
        """
        import mlflow
        with mlflow.start_run():
            mlflow.log_param("rows", 100)
        for step, loss in enumerate([1.0] * 5 + [float("nan")] * 50):
            mlflow.log_metric("loss", loss, step=step)
        time.sleep(600)
        """,
        prelude="import time\n",
    )
    env = {
        **quiet_environment(user.folder),
        "MLFLOW_TRACKING_URI": "mlruns",
        "MLFLOW_ALLOW_FILE_STORE": "true",
    }
    command = [MLDIAG, "run", "--stop-on", "non_finite_loss", "--name", "mine", "--", *script]
    user.call(without_network(command), env=env, check=False)
    (run,) = user.runs()
    assert (run.name, run.state, run.writers()[0].verdict.cause) == ("mine", "failed", "numerical")
    assert (run.children, sum(bool(each["id"]) for each in run.writers()[0].tracker_runs)) == ([], 2)
