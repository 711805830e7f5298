"""Plans and ``mldiag_profile``: in the IR, under the local runner, and in an image with only the core."""

import json
import socket
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from kfp import compiler, dsl

import mldiag
from mldiag import Plan, Rule
from mldiag_kfp import instrument
from tests.integration.kfp_components.backend import Pod, compiled, container_running, containers
from tests.integration.kfp_components.test_compiled import (
    everything,
    judging,
    loaded,
    options_by_task,
    train_model,
)
from tests.integration.kfp_components.test_local_runner import train
from tests.support.user import ROOT, warnings_in


def resolved(pipeline, group, values):
    """Each step's ``mldiag_profile``. As on the back end, a group has only what its parent passes."""
    found = {}
    for name, task in group["dag"]["tasks"].items():
        component = pipeline["components"][task["componentRef"]["name"]]
        passed, own = task.get("inputs", {}).get("parameters", {}).get("mldiag_profile"), {}
        if passed:
            assert component["inputDefinitions"]["parameters"]["mldiag_profile"]["parameterType"] == "STRING"
            source = passed.get("componentInputParameter")
            own["mldiag_profile"] = values[source] if source else passed["runtimeValue"]["constant"]
        if "dag" in component:
            found |= resolved(pipeline, component, own)
        elif own:
            found[name] = own["mldiag_profile"]
    return found


def profiles_at_trigger(target, folder):
    pipeline = compiled(target, folder)[0]
    return resolved(pipeline, pipeline["root"], {"mldiag_profile": "5"})


def test_the_trigger_reaches_the_wrapped_steps_through_every_kind_of_group_and_no_others(tmp_path):
    wrapped = instrument(everything(instrument(train_model)), tasks="judging")
    assert profiles_at_trigger(wrapped, tmp_path) == dict.fromkeys(
        ("train-model", "train-model-2", "evaluate"), "5"
    )
    declared = compiled(wrapped, tmp_path)[0]["root"]["inputDefinitions"]["parameters"]["mldiag_profile"]
    assert (declared["defaultValue"], declared["isOptional"]) == ("", True)


@pytest.mark.parametrize("from_yaml", [False, True])
def test_a_nested_pipeline_gets_a_value_whether_or_not_the_outer_one_is_wrapped(tmp_path, from_yaml):
    inner = instrument(loaded(judging, tmp_path) if from_yaml else judging)

    @dsl.pipeline
    def outer():
        inner()
        instrument(train_model)(mldiag_profile="9")

    assert profiles_at_trigger(outer, tmp_path) == {"evaluate": "", "train-model": "9"}
    assert profiles_at_trigger(instrument(outer), tmp_path) == {"evaluate": "5", "train-model": "9"}


def test_an_input_of_that_name_and_another_type_is_refused():
    @dsl.pipeline
    def numbered(mldiag_profile: int = 3):
        train_model()

    with pytest.raises(mldiag.SettingError, match="Make yours a str"):
        instrument(numbered)


def test_a_step_carries_only_its_own_rules_so_other_edits_keep_its_cache_key(tmp_path):
    def commands(profile):
        plan = Plan(
            [Rule("train_model*", "1", runs="first of day"), Rule("evaluate", profile)], timezone="Asia/Tokyo"
        )
        found = containers(compiled(instrument(everything(), plan=plan), tmp_path)[0])
        return {name: each.get("command") for name, each in found.items()}

    before, after = commands("2"), commands("3")
    assert [name for name in before if before[name] != after[name]] == ["evaluate"]


def test_a_components_plan_wins_and_options_merge(tmp_path):
    own = instrument(train_model, plan=Plan([Rule("train*", 1), Rule("other", 2)]), profile_options="memory")
    whole = instrument(
        everything(own), plan=Plan([Rule(["train*", "notify"], 3)]), profile_options={"shapes": 1}
    )
    options = options_by_task(whole, tmp_path)
    assert {name: [rule["profile"] for rule in each["plan"]["rules"]] for name, each in options.items()} == {
        "train-model": ["1"],
        "train-model-2": ["1"],
        "notify": ["3"],
        "evaluate": [],
    }
    assert options["train-model"]["settings"]["profile_options"] == "shapes=true,memory=true"


def test_mistakes_are_reported_when_the_pipeline_is_built():
    for target in (everything(), train_model):
        with pytest.raises(mldiag.SettingError, match=r"Did you mean 'train.model'"):
            instrument(target, plan={"rules": [{"tasks": "trian_model", "profile": 1}]})
    plan = Plan([Rule(["importer", "notify"], 1, runs="0 3 * * *")])
    with pytest.warns(UserWarning) as caught:
        instrument(everything(), plan=plan, tasks="train*")
    assert [(str(each.message)[:62], each.filename) for each in caught] == [
        ("The task importer gets no diagnostics: it runs no container.", __file__),
        ("The task notify gets no diagnostics: it is left out by instrum", __file__),
        ("Rule 1's window 0 3 * * * is open for one minute, and KFP's st", __file__),
    ]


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
        job = container_running(sys.executable, str(ROOT / "dags/training/train.py"), "--steps", "20")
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
