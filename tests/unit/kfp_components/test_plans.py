"""Plans and ``mldiag_profile`` in the compiled pipeline."""

import pytest
from kfp import dsl

import mldiag
from mldiag import Plan, Rule
from mldiag_kfp import instrument
from tests.integration.kfp_components.backend import compiled, containers
from tests.support.kfp_pipelines import (
    everything,
    judging,
    loaded,
    options_by_task,
    train_model,
)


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
