"""Plans and ``mldiag_profile``: under the local runner, and in an image with only the core."""

import json
import socket
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from kfp import compiler, dsl

from mldiag import Plan, Rule
from mldiag_kfp import instrument
from tests.integration.kfp_components.backend import Pod, container_running
from tests.support.kfp_pipelines import (
    everything,
    train,
)
from tests.support.user import ROOT, warnings_in


def zone_at_noon():
    """So that no test runs across midnight."""
    return f"Etc/GMT{datetime.now(ZoneInfo('UTC')).hour - 12:+d}"


def new_schedules(user, seen):
    runs = [run for run in user.runs() if run.id not in seen]
    seen.update(run.id for run in runs)
    return sorted(run.info().profile for run in runs)


def test_every_iteration_of_the_days_first_pipeline_run_is_chosen_and_the_trigger_wins(user, local_runner):
    @instrument(plan=Plan([Rule("train", "3-4", runs="first of day")], timezone=zone_at_noon()))
    @dsl.pipeline
    def sweep(rate: float = 1.0):
        with dsl.If(rate > 0.0), dsl.ParallelFor([0.1, 0.2]) as each:
            train(rate=each)

    seen = set()
    for arguments, schedule in (({}, "3-4"), ({}, "off"), ({"mldiag_profile": "7+2"}, "7+2")):
        sweep(**arguments)
        assert new_schedules(user, seen) == [schedule] * 2


def test_the_cache_hits_until_a_profile_is_asked_for(user, local_runner):
    local_runner(enable_caching=True)

    @instrument(plan=Plan([Rule("train", "3-4")]))
    @dsl.pipeline
    def cached():
        train()

    seen = set()
    for arguments, schedules in (({}, ["3-4"]), ({}, []), ({"mldiag_profile": "7"}, ["7"]), ({}, [])):
        cached(**arguments)
        assert new_schedules(user, seen) == schedules


@pytest.mark.usefixtures("volume")
class TestInAPod:
    def test_zones_and_cron_windows_work_with_the_core_alone(self, user):
        (user.folder / "site").mkdir()
        missing = ["pendulum", "croniter", "yaml", "tzdata", "dateutil", "kfp"]
        (user.folder / "site/sitecustomize.py").write_text(
            f"import sys; sys.modules.update(dict.fromkeys({missing}))"
        )
        rules = [
            Rule(profile=1, runs="* 0-10,15-23 * * *"),
            Rule(profile=2, runs="* 11-14 * * *", ranks="all"),
        ]
        step = instrument(container_running("true"), plan=Plan(rules, timezone=zone_at_noon()))
        done = Pod(user, step).run({"PYTHONPATH": str(user.folder / "site"), "PYTHONTZPATH": ""})
        assert (user.latest().info().profile, user.latest().info().profile_ranks) == ("2", "all")
        assert ", so rule 2 chose 2 (" in done.stderr.splitlines()[1]

    def test_a_retry_gets_the_budget_that_is_left(self, user):
        plan = Plan([Rule(profile="3-4, 10-11")], budget={"captures": 3})
        loop = "import jax, mldiag\nx = jax.numpy.ones(2)\nfor _ in mldiag.steps(range(20)): x = x + x"
        job = container_running(sys.executable, "-c", loop)
        pod = Pod(user, instrument(job, plan=plan))
        pod.run()
        assert "budget 1 capture left by earlier attempts" in pod.run().stderr
        profiles = user.latest().profiles
        assert [profile.state for profile in profiles] == ["done", "done", "done", "skipped"]
        assert "budget" in profiles[-1].reason

    def test_a_store_that_hangs_does_not_hold_the_step(self, user):
        plan = Plan([Rule(profile=1, runs="first of day")], budget={"captures": 1})
        with socket.create_server(("127.0.0.1", 0)) as silent:
            store = f"ftp://127.0.0.1:{silent.getsockname()[1]}/runs"
            step = instrument(container_running("echo", "ran"), plan=plan, store=store)
            done = Pod(user, step).run({"MLDIAG_EXIT_WAIT": "1"})
        assert (done.stdout, "gave no answer in 5 s" in done.stderr) == ("ran\n", True)

    def test_a_wrong_schedule_at_the_trigger_stops_the_step_before_its_command(self, user):
        pod = Pod(user, instrument(container_running("touch", "started")), inputs={"mldiag_profile": "9-1"})
        done = pod.run(check=False)
        assert (done.returncode, "did you mean 1-9" in done.stderr) == (2, True)
        assert not (user.folder / "started").exists()

    def test_a_plan_that_the_images_mldiag_cannot_read_costs_a_warning(self, user):
        pod = Pod(user, instrument(container_running("true"), plan=Plan([Rule(profile=1)])))
        pod.container["command"][5] = pod.container["command"][5].replace("always", "first of year")
        (warning,) = warnings_in(pod.run().stderr)
        assert ("without its plan" in warning, user.latest().state) == (True, "succeeded")


def test_plan_check_takes_the_tasks_from_a_compiled_pipeline_or_its_source(user):
    (user.folder / "plan.json").write_text(json.dumps({"rules": [{"tasks": "train*", "profile": 5}]}))
    compiler.Compiler().compile(everything(), str(user.folder / "pipeline.yaml"))

    def chosen(file):
        found = user.json("plan", "check", "plan.json", "--pipeline", file)["tasks"]
        return {task["task"]: task["choices"][0]["profile"] for task in found if task["choices"]}

    assert chosen("pipeline.yaml") == {"train-model": "5", "train-model-2": "5"}
    assert chosen(ROOT / "example_pipelines/train_pipeline.py") == {"train": "100-110"}
    done = user.mldiag("plan", "check", "plan.json", "--pipeline", "plan.json", check=False)
    assert (done.returncode, "not a pipeline that kfp 2 compiled" in done.stderr) == (2, True)
