"""Printed and log-based metrics count wherever a recorded one does."""

import csv
import io
import math
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.user import wait_for

SHELL = 'for i in 0 1 2 3 4; do echo "iter $i: loss 0.$((9 - i)), time 12ms"; done'
ODD_LINES = """
    for step in range(5):
        print(f"<< step {step} >> wobble is -> {float(os.environ['BASE']) + step}".replace(" is", ""))
"""


def scalars(run):
    """What stock TensorBoard reads from a run's folder."""
    found = {}
    for folder in {path.parent for path in Path(run.tensorboard_dir).rglob("*tfevents*")}:
        events = EventAccumulator(str(folder)).Reload()
        found |= {tag: [each.value for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    return {tag: values for tag, values in found.items() if not tag.startswith("system/")}


def test_a_shell_script_gets_a_loss_in_every_reader(user):
    done = user.run(["bash", "-c", SHELL])
    run, expected = user.latest(), [0.9, 0.8, 0.7, 0.6, 0.5]
    assert (run.series("loss").steps, run.series("loss").values) == ([0, 1, 2, 3, 4], expected)
    assert (run.step, run.metric_sources["loss"], run.hosts[0].ranks) == (4, "printed lines", [])
    assert user.json("runs")[0]["last_metrics"]["loss"] == 0.5
    assert scalars(run)["loss"] == pytest.approx(expected)
    rows = csv.DictReader(io.StringIO(user.mldiag("export", "latest", "--metric", "loss").stdout))
    assert [float(row["value"]) for row in rows] == expected
    assert f"mldiag: {run.found}\n" in done.stderr
    assert run.found.startswith(
        "found no steps (loop over `mldiag.steps(batches)`); loss from printed lines;"
    )


def test_detection_can_be_switched_off(user):
    user.run(["bash", "-c", SHELL], env={"MLDIAG_DETECT": "0"})
    assert user.latest().last_metrics == {}


def test_a_printed_nan_raises_an_alert_and_stops_the_job(user):
    script = user.script("""
        for step in range(10_000):
            print(f"step {step} loss {1 / (step + 1) if step < 10 else float('nan'):.4f}")
            time.sleep(0.02)
    """)
    assert user.run(script, "--stop-on", "non_finite_loss", check=False).returncode
    run = user.latest()
    assert "loss is NaN at step 10 on rank 0" in [event["message"] for event in run.events]
    assert (run.state, math.isnan(run.last_metrics["loss"])) == ("failed", True)


def test_a_value_that_is_recorded_and_printed_is_one_series_with_both_names(user):
    user.run(
        user.script("""
            for step in mldiag.steps(range(30)):
                metrics.record({"train/loss": 1 / (step + 3), "accuracy": 2 / (step + 3)})
                print(f"step {step}: loss={1 / (step + 3):.4f} accuracy={1 / (step + 7):.4f}")
        """)
    )
    run = user.latest()
    shown = {"train/loss", "accuracy", "printed/accuracy"}
    assert {name for name in run.metric_names() if not name.startswith(("system/", "step_time"))} == shown
    assert {tag for tag in scalars(run) if not tag.startswith("step_time")} == shown
    assert run.series("loss").values == run.series("train/loss").values == [1 / (n + 3) for n in range(30)]
    assert (
        run.series("printed/accuracy").values[-1] == run.last_metrics["printed/accuracy"] == round(1 / 36, 4)
    )


def test_a_line_without_a_step_gets_the_jobs(user):
    user.run(
        user.script("""
            for step in mldiag.steps(range(30)):
                if step % 10 == 5:
                    print(f"loss: {1 / step:.4f}")
                    time.sleep(1)
        """)
    )
    assert user.latest().series("loss").steps == [4, 14, 24]  # the last that had ended


def test_each_trial_gets_its_own_lines(user):
    user.run(
        user.script("""
            for trial in (1, 2, 3):
                with mldiag.run(name=f"trial-{trial}"):
                    time.sleep(0.3)
                    for step in range(5):
                        print(f"step {step} loss {trial}.{9 - step}")
        """)
    )
    curves = {run.name: run.series("loss").values for run in user.runs() if run.parent}
    assert curves == {f"trial-{n}": [float(f"{n}.{9 - step}") for step in range(5)] for n in (1, 2, 3)}
    assert user.latest().last_metrics == {}


def test_a_numeric_secret_makes_no_curve(user):
    lines = 'for i in 1 2 3 4; do echo "step $i loss=0.$i api_key=$API_KEY"; done'
    user.run(["bash", "-c", lines], env={"API_KEY": "83749283746"})
    assert user.latest().last_metrics == {"loss": 0.4}


def test_what_was_found_is_said_once_while_the_job_runs(user):
    script = user.script("""
        for step in mldiag.steps(range(10**6)):
            print(f"step {step} loss {1 / (step + 1):.5f}")
            time.sleep(0.05)
            if os.path.exists("stop"):
                break
    """)
    with (user.folder / "errors").open("w") as errors:
        job = user.start(user.wrapped(script, "--config", "lr=1"), stdout=errors, stderr=errors)
        wait_for(lambda: "mldiag: found" in (user.folder / "errors").read_text())
        (user.folder / "stop").touch()
        job.wait(60)
    said = [line for line in (user.folder / "errors").read_text().splitlines() if "mldiag: found" in line]
    assert len(said) == 1
    assert "found steps from the script's own calls; loss from printed lines; config from " in said[0]


def test_a_log_based_metric_counts_in_earlier_and_later_runs_until_it_is_deleted(user):
    script, name = user.script(ODD_LINES), "log/wobble"

    def last_values():
        return [run["last_metrics"].get(name) for run in user.json("runs")]

    user.run(script, env={"BASE": "10"})
    user.mldiag("log-metrics", "add", "latest", "wobble", "--number-after", "wobble", "--scope", "task")
    done = user.run(script, env={"BASE": "20"})
    assert f"{name}=24" in done.stderr  # the exit report, from which XCom and KFP's outputs are made
    assert scalars(user.latest())[name] == [20, 21, 22, 23, 24]
    assert last_values() == [24, 14]
    gate = user.mldiag("compare", "last-good", "latest", "--fail-if-worse", f"{name}=+10%", check=False)
    assert gate.returncode and "14 → 24" in gate.stdout

    user.mldiag("log-metrics", "delete", "latest", "wobble")
    assert last_values() == [None, None]
    assert name not in user.json("metrics", "latest")
    user.mldiag("log-metrics", "add", "latest", "wobble", "--text", "wobble", "--scope", "task")
    assert last_values() == [5, 5]
    assert [point["value"] for point in user.json("metrics", "latest", name)] == [1, 2, 3, 4, 5]


def test_a_rank_that_only_prints_keeps_its_curve_under_the_recorded_name(user):
    script = user.script("""
        rank = int(os.environ["RANK"])
        for step in mldiag.steps(range(20)):
            os.write(1, f"[rank{rank}]: step {step} loss {(rank + 1) / (step + 3):.4f}\\n".encode())
            if rank == 0:
                metrics.record("train/loss", 1 / (step + 3))
    """)
    user.run(["bash", "-c", 'RANK=0 "$@" && RANK=1 "$@"', "-", *script], env={"WORLD_SIZE": "2"})
    run = user.latest()
    assert "loss" not in run.metric_names()
    assert run.series("train/loss").values == [1 / (step + 3) for step in range(20)]
    assert run.series("train/loss", rank=1).values == [round(2 / (step + 3), 4) for step in range(20)]


def test_a_result_after_silent_steps_is_a_point_and_a_line_before_them_is_not(user):
    script = user.script("""
        print("Validation accuracy: 0.1234")
        time.sleep(2)
        for step in mldiag.steps(range(5)): pass
        print("Test accuracy: 0.9812")
    """)
    user.run(script)
    assert user.latest().last_metrics.keys() == {"test_accuracy", "step_time"}
