"""Building the operators, and what the provider tells Airflow about them."""

import importlib
import inspect

import pytest

import mldiag
from mldiag.job import RUN_OPTIONS
from mldiag.settings import SETTINGS
from tests.support.config_values import TYPED


def test_a_wrong_schedule_fails_at_parse_and_a_template_waits():
    from airflow.sdk import task

    from airflow_provider_mldiag.operators.bash import MLDiagBashOperator
    from airflow_provider_mldiag.operators.python import MLDiagPythonOperator

    for build in (
        lambda **kw: MLDiagBashOperator(task_id="a", bash_command="true", **kw),
        lambda **kw: MLDiagPythonOperator(task_id="b", python_callable=print, default_args=kw),
        lambda **kw: MLDiagBashOperator.partial(task_id="c", **kw).expand(bash_command=["true"]),
        lambda **kw: task.mldiag(**kw),
    ):
        build(profile="{{ params.profile }}", profile_ranks=[0, 1])
        for wrong in ({"profile": "110-100"}, {"profile_ranks": "some"}):
            with pytest.raises(mldiag.ScheduleError):
                build(**wrong)


def test_an_operator_runs_without_a_task_instance():
    from airflow_provider_mldiag.operators.bash import MLDiagBashOperator

    assert MLDiagBashOperator(task_id="unit", bash_command="echo works").execute({}) == "works"


def test_a_wrong_margin_fails_at_parse():
    from airflow_provider_mldiag.operators.gate import MLDiagGateOperator

    with pytest.raises(mldiag.SettingError, match="a percentage with its sign, such as 10%"):
        MLDiagGateOperator(task_id="gate", of="train", slower=10)


def test_templates_in_the_config_are_rendered_and_nothing_else_changes():
    from airflow.sdk import DAG

    from airflow_provider_mldiag.operators.bash import MLDiagBashOperator

    params = {**TYPED, "lr": 0.01, "layers": [1, 2]}
    config = {"typed": TYPED, "templated": {key: f"{{{{ params.{key} }}}}" for key in params}}
    config |= {"script": "train.sh", "named": "{{ params.k1 }}.sh"}

    def rendered(native):
        with DAG("d", render_template_as_native_obj=native):
            task = MLDiagBashOperator(task_id="t", bash_command="true", run_config=config)
        task.render_template_fields({"params": params})
        return task.run_config

    same = {"typed": TYPED, "script": "train.sh", "named": "007.sh"}
    assert rendered(False) == {**same, "templated": {**TYPED, "lr": "0.01", "layers": "[1, 2]"}}
    assert rendered(True) == {**same, "templated": {**TYPED, "k4": True, "lr": 0.01, "layers": [1, 2]}}


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("operators.bash", "MLDiagBashOperator"),
        ("operators.python", "MLDiagPythonOperator"),
        ("operators.virtualenv", "MLDiagPythonVirtualenvOperator"),
        ("operators.virtualenv", "MLDiagExternalPythonOperator"),
        ("decorators.python", "mldiag_task"),
    ],
)
def test_the_docstring_lists_every_run_option(module, name):
    text = inspect.getdoc(getattr(importlib.import_module(f"airflow_provider_mldiag.{module}"), name))
    assert [option.name for option in RUN_OPTIONS if f"\n:param {option.name}: " not in text] == []


def test_airflow_is_told_of_every_setting_and_which_are_secret():
    from airflow_provider_mldiag.get_provider_info import get_provider_info

    options = get_provider_info()["config"]["mldiag"]["options"]
    assert list(options) == list(SETTINGS)
    secret = {name for name, option in options.items() if option["sensitive"]}
    assert secret == {"console_token", "index_url", "viewer_secret", "webhook_url"}


def test_airflows_list_of_settings_does_not_hide_the_settings_file(tmp_path, monkeypatch):
    from airflow_provider_mldiag.identity import airflow_settings

    (tmp_path / "settings.toml").write_text('deployment = "from-the-file"')
    monkeypatch.setenv("MLDIAG_SETTINGS", str(tmp_path / "settings.toml"))
    assert airflow_settings().deployment == "from-the-file"
