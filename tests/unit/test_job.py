"""Holds the signatures and docstrings that are spelled out for editors to the declared run options.

The adapters' source is parsed, because importing Airflow and kfp takes seconds.
"""

import ast
import dataclasses

import pytest

from mldiag.cli.run import run as run_command
from mldiag.job import RUN_OPTIONS, SETTING_OPTIONS, Job, chosen_settings
from mldiag.remote import job_spec
from mldiag.settings import Settings
from tests.support.user import ROOT

AIRFLOW, KFP = "airflow_provider_mldiag", "kfp_components/mldiag_kfp"


def definition(file, path):
    node = ast.parse((ROOT / file).read_text())
    for name in path.split("."):
        node = next(child for child in node.body if getattr(child, "name", None) == name)
    return node


def annotations(function):
    arguments = [*function.args.args, *function.args.kwonlyargs]
    return {each.arg: each.annotation and ast.unparse(each.annotation) for each in arguments}


@pytest.mark.parametrize("option", RUN_OPTIONS, ids=lambda option: option.name)
class TestEachOption:
    def test_mldiag_run_takes_it(self, option):
        name = option.name.removeprefix("run_")
        assert annotations(definition("mldiag/_run.py", "run.__init__"))[name] == option.type
        assert f":param {name}: {option.help}" in ast.get_docstring(definition("mldiag/_run.py", "run"))

    def test_the_operators_take_it(self, option):
        constructor = definition(f"{AIRFLOW}/operators/base.py", "DiagnosedOperator.__init__")
        assert option.name in annotations(constructor)
        assert f":param {option.name}: {option.help}" in ast.get_docstring(constructor)

    @pytest.mark.parametrize(
        "file", [f"{AIRFLOW}/policy/instrument.py", "kfp_components/mldiag_kfp/wrapping.py"]
    )
    def test_instrument_takes_it(self, option, file):
        function = definition(file, "instrument")
        assert annotations(function)[option.name] == option.type
        assert f":param {option.name}: {option.help}" in ast.get_docstring(function)

    def test_the_training_component_takes_it(self, option):
        function = definition(f"{KFP}/components.py", "mldiag_training")
        assert option.name in annotations(function)
        assert f"{option.name}: {option.help}" in ast.get_docstring(function)

    def test_the_vertex_component_takes_it(self, option):
        function = definition(f"{KFP}/compile_time/python_components.py", "mldiag_vertex_job")
        if option.name != "summary_dir":  # the one option that it does not offer
            assert option.name in annotations(function)
            assert f"{option.name}: {option.help}" in ast.get_docstring(function)


def test_the_command_has_a_flag_for_each_option():
    flags = {parameter.name: parameter.opts for parameter in run_command.params}
    assert flags["config"] == ["--config"]
    assert all(flags[name][0] == f"--{name.replace('_', '-')}" for name in SETTING_OPTIONS)


def test_only_options_that_are_set_override_settings():
    arguments = {"profile": 0, "store": " ", "stop_on": None, "run_config": {"a": 1}, "task_id": "t"}
    assert chosen_settings(arguments) == {"profile": 0}


def test_any_secret_setting_is_masked_and_stays_out_of_a_remote_command(user):
    @dataclasses.dataclass(frozen=True)
    class WithKey(Settings):
        sign_in: str | None = dataclasses.field(default=None, repr=False)

    value = "plain-words-that-look-harmless"
    job = Job(WithKey("s3://runs", "s3://runs", sign_in=value), "train")
    assert job.masker().text(f"sent {value}") == "sent ***"
    assert value not in str(dataclasses.asdict(job.masked(job.masker())))
    assert value not in " ".join(job_spec.prefix(job))
