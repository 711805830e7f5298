"""What ``instrument`` makes of the IR, and what it refuses."""

import copy
import re
import sys

import pytest
from kfp import dsl

import mldiag
from mldiag_kfp import instrument
from mldiag_kfp.compile_time.step_command import options_in
from tests.integration.kfp_components.backend import ADDED, compiled, container_running, containers
from tests.support.kfp_pipelines import (
    component,
    entry_point_only,
    evaluate,
    everything,
    judging,
    loaded,
    options_by_task,
    split,
    train_model,
)


def without_trigger(holder, key):
    if holder.get(key, {}).get("parameters", {}).pop("mldiag_profile", None):
        holder[key] = {kind: inputs for kind, inputs in holder[key].items() if inputs}
        if not holder[key]:
            del holder[key]


def without_additions(documents):
    documents = copy.deepcopy(documents)
    for holder in (documents[0]["root"], *documents[0]["components"].values()):
        without_trigger(holder, "inputDefinitions")
        for task in holder.get("dag", {}).get("tasks", {}).values():
            without_trigger(task, "inputs")
    for name, container in containers(documents[0]).items():
        if split(container.get("command", []))[0]:
            container["command"] = split(container["command"])[1]
            spec = documents[0]["components"][f"comp-{name}"]
            outputs = spec["outputDefinitions"]
            for added in ADDED:
                del outputs["artifacts"][added]
            if not outputs["artifacts"]:
                del outputs["artifacts"]
            if not outputs:
                del spec["outputDefinitions"]
    return documents


@pytest.mark.parametrize(
    "target", [everything(), train_model, evaluate], ids=["pipeline", "python", "container"]
)
@pytest.mark.parametrize("from_yaml", [False, True])
def test_only_commands_and_added_inputs_and_outputs_change_in_a_copy(tmp_path, target, from_yaml):
    target = loaded(target, tmp_path) if from_yaml else target
    before = compiled(target, tmp_path)
    wrapped = instrument(target, profile="100-110")
    after = compiled(wrapped, tmp_path)
    assert after != before
    assert without_additions(after) == before
    assert compiled(target, tmp_path) == before
    assert (wrapped.name, wrapped.description) == (target.name, target.description)


def test_a_pipeline_has_every_command_wrapped_and_keeps_its_platform_spec(tmp_path):
    wrapped = instrument(everything())
    assert set(options_by_task(wrapped, tmp_path)) == {"notify", "train-model", "train-model-2", "evaluate"}
    platform = compiled(wrapped, tmp_path)[1]["platforms"]["kubernetes"]
    assert platform["deploymentSpec"]["executors"]["exec-train-model"]["nodeSelector"]["labels"] == {
        "pool": "gpu"
    }


def test_a_wrapped_component_takes_every_task_setting_and_matches_wrapping_its_pipeline(tmp_path):
    by_component = compiled(everything(instrument(train_model)), tmp_path)
    by_pipeline = compiled(instrument(everything(), tasks="train-model*"), tmp_path)
    assert containers(by_component[0]) == containers(by_pipeline[0])
    assert (
        compiled(instrument(everything(instrument(train_model)), tasks="train-model"), tmp_path)
        == by_pipeline
    )
    assert without_additions(by_component) == compiled(everything(), tmp_path)


def test_a_wrapped_pipeline_nests_in_another(tmp_path):
    @dsl.pipeline
    def outer():
        instrument(judging)()
        train_model()

    assert set(options_by_task(outer, tmp_path)) == {"evaluate"}


def test_a_pipeline_named_like_its_step_stays_a_pipeline(tmp_path):
    @dsl.pipeline(name="train-model")
    def twice():
        train_model(rate=train_model().output)

    for target in (twice, loaded(twice, tmp_path)):
        assert set(options_by_task(instrument(target, tasks="*"), tmp_path)) == {
            "train-model",
            "train-model-2",
        }


def test_a_components_function_and_passthroughs_are_kept(tmp_path):
    @instrument()
    @dsl.component(base_image="python:3.11", task_config_passthroughs=[dsl.TaskConfigField.RESOURCES])
    def submit(config: dsl.TaskConfig) -> int:
        return 4

    @dsl.pipeline
    def outer():
        submit()

    assert submit.python_func(config=None) == submit.execute(config=None) == 4
    assert compiled(outer, tmp_path)[0]["components"]["comp-submit"]["taskConfigPassthroughs"] == [
        {"field": "RESOURCES"}
    ]
    assert "@instrument" not in containers(compiled(outer, tmp_path)[0])["submit"]["command"][-1]


def test_the_prefix_holds_only_what_the_back_end_resolves_and_nothing_that_it_would_rewrite(tmp_path):
    config = {"note": "{{retries}} $$ $(HOME)"}
    wrapped = instrument(train_model, run_config=config, install_from="git+https://me:${TOKEN}@host/x.git")
    prefix = "\n".join(split(containers(compiled(wrapped, tmp_path)[0])["train-model"]["command"])[0])
    assert set(re.findall(r"\{\{(?:.*?\}\})?", prefix)) == {
        "{{$}}",
        "{{$.outputs.artifacts['mldiag_summary'].uri}}",
        *(f"{{{{$.outputs.artifacts['{name}'].path}}}}" for name in ADDED),
    }
    assert not re.search(r"\$\$|\$\(\w+\)", prefix)


def test_wrapping_twice_changes_nothing(tmp_path):
    for target in (everything(), train_model):
        once = instrument(target, profile="5")
        assert compiled(instrument(once), tmp_path) == compiled(once, tmp_path)


def test_a_saved_and_loaded_component_gets_its_single_output_back(tmp_path):
    again = instrument(loaded(instrument(train_model, profile="5"), tmp_path))
    assert options_by_task(everything(again), tmp_path)["train-model"]["settings"] == {"profile": "5"}


def test_a_components_newest_settings_win_and_its_pipeline_fills_the_gaps(tmp_path):
    train = instrument(instrument(train_model, profile="1", run_config={"a": 1}), profile="2")
    whole = instrument(everything(train), profile="3", store="gs://b/runs", run_config={"a": 0, "b": 2})
    options = options_by_task(whole, tmp_path)
    assert options["train-model"]["settings"] == {"profile": "2", "store": "gs://b/runs"}
    assert options["train-model"]["config"] == {"a": 1, "b": 2}
    assert options["evaluate"]["settings"]["profile"] == "3"


@pytest.mark.parametrize(
    ("tasks", "chosen"),
    [
        ("train_model", {"train-model"}),
        ("Warm up", {"train-model"}),
        ("judging", {"evaluate"}),
        (["train*", "notify"], {"train-model", "train-model-2", "notify"}),
    ],
)
def test_tasks_are_chosen_by_name_display_name_or_nested_pipeline(tmp_path, tasks, chosen):
    assert set(options_by_task(instrument(everything(), tasks=tasks), tmp_path)) == chosen


def test_a_step_without_a_command_is_refused_when_named_and_else_left_with_a_warning(tmp_path):
    @dsl.pipeline
    def mixed():
        entry_point_only()
        train_model()

    with pytest.warns(UserWarning, match="entry-point-only gets no diagnostics") as caught:
        assert set(options_by_task(instrument(mixed), tmp_path)) == {"train-model"}
    assert caught[0].filename == __file__
    for target, tasks in ((mixed, "entry*"), (entry_point_only, None)):
        with pytest.raises(mldiag.SettingError, match="Give its ContainerSpec a command"):
            instrument(target, tasks=tasks)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"profile": "110-100"}, "did you mean 100-110"),
        ({"profile_ranks": "first"}, "choice of ranks"),
        ({"store": "gs:/bucket"}, "two slashes"),
        ({"store": "bucket3://bucket"}, "no driver for bucket3"),
        ({"store": "s3://key:hunter22@bucket"}, "holds a password"),
        ({"console_url": "console:8765"}, "must look like"),
        ({"run_config": {str(key): "x" * 1000 for key in range(200)}}, "has room for"),
        ({"tasks": "trian"}, "Its tasks are: evaluate, notify, train-model, train-model-2"),
        ({"tasks": []}, "one or more names"),
        ({"install_from": "mldiag"}, "someone else's"),
        ({"install_from": "mldiag-pipelines==0.1.0"}, "someone else's"),
        ({"install_from": "https://host/mldiag.git"}, r"git\+https://"),
        ({"install_from": "gs://bucket/mldiag.whl"}, "must be the path or"),
        ({"install_from": "git+https://me:hunter22@host/x.git"}, "GIT_TOKEN"),
        ({"install_from": "git+https://hunter22@host/x.git"}, "GIT_TOKEN"),
        ({"install_from": "git+https://me:hunter22/x@host/x.git"}, "GIT_TOKEN"),
        ({"install_from": "https://host/x.whl?signature=hunter22"}, "GIT_TOKEN"),
    ],
)
def test_a_wrong_setting_fails_before_compiling_and_shows_no_secret(arguments, message):
    with pytest.raises(mldiag.SettingError, match=message) as caught:
        instrument(everything(), **arguments)
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize(
    "source",
    [
        "/opt/my wheels/mldiag_pipelines-0.1.0-py3-none-any.whl",
        "https://host:8443/x.whl#sha256=00",
        "https://host/x.whl?${SIGNED}",
        "git+ssh://git@host/team/x.git@v1",
        "git+https://host:8443/x.git@main",
        "git+https://${TOKEN}@host/x.git",
    ],
)
def test_wheels_and_git_urls_without_secrets_are_accepted(tmp_path, source):
    wrapped = instrument(container_running("true"), install_from=source)
    assert options_by_task(wrapped, tmp_path)["train"]["install_from"] == source


def test_misuse_is_explained():
    @component
    def clash(mldiag_metrics: dsl.Output[dsl.Metrics]):
        pass

    with pytest.raises(mldiag.SettingError, match="Rename yours"):
        instrument(clash)
    with pytest.raises(TypeError, match=r"above @dsl\.component"):
        instrument(train_model.python_func)
    with pytest.raises(mldiag.SettingError, match="is one component"):
        instrument(train_model, tasks="train")
    with pytest.raises(mldiag.SettingError, match="run_config holds a pipeline parameter"):

        @dsl.pipeline
        def passes_a_parameter(rate: float):
            instrument(train_model, run_config={"rate": rate})()


def test_the_compiled_pipeline_holds_no_secret_of_the_config(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "from-the-shell")
    config = {
        "api_key": "correct-horse",
        "hub": "from-the-shell",
        "db": "postgres://me:battery@db/x",
        "lr": 1,
    }
    wrapped = instrument(train_model, run_config=config)
    masked = {"api_key": "***", "hub": "***", "db": "postgres://me:***@db/x", "lr": 1}
    assert options_by_task(wrapped, tmp_path)["train-model"]["config"] == masked


def test_what_runs_in_the_step_does_not_load_kfp(user):
    code = "import sys; from mldiag_kfp import board, gate, launcher, ready_made, report\n"
    code += "print(sorted({'kfp', 'google.protobuf'} & set(sys.modules)))"
    assert user.call([sys.executable, "-c", code]).stdout == "[]\n"


def test_a_run_records_the_image_that_its_task_was_given(tmp_path):
    wrapped = instrument(train_model)

    @dsl.pipeline
    def images(chosen: str = "late:1"):
        wrapped().set_container_image("other:2")
        wrapped().set_container_image(chosen)
        wrapped()

    images_recorded = [
        options_in(each["command"]).image
        for _, each in sorted(containers(compiled(images, tmp_path)[0]).items())
    ]
    assert images_recorded == ["other:2", None, "python:3.11"]
