"""``tags=`` on a task, beside operators that have tags of their own."""

from types import SimpleNamespace

import pytest

import mldiag


def job_of(task):
    """Renders a task and describes its job, as a worker does."""
    names = {"dag_id": "d", "run_id": "nightly", "task_id": task.task_id, "map_index": -1}
    context = {"params": {"team": "vision"}, "ti": SimpleNamespace(**names, try_number=1, id="0")}
    task.render_template_fields(context)
    return task._mldiag_describe_job(context, ())


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (["{{ params.team }}", "train.sh", 7], "7,train.sh,vision"),
        ("nightly, {{ params.team }}", "nightly,vision"),
    ],
)
def test_tags_are_templated(user, given, stored):
    from airflow.sdk import DAG

    from airflow_provider_mldiag.operators.bash import MLDiagBashOperator

    with DAG("d"):
        task = MLDiagBashOperator(task_id="t", bash_command="true", tags=given)
    assert job_of(task).settings.tags == stored


def test_a_wrong_tag_fails_the_parse_but_never_a_task(user):
    from airflow.sdk import DAG

    from airflow_provider_mldiag.operators.bash import MLDiagBashOperator

    with pytest.raises(mldiag.SettingError, match="64 characters"):
        MLDiagBashOperator(task_id="t", bash_command="true", tags="x" * 65)
    with DAG("d", default_args={"tags": {"cost-center": "ml"}}):
        job = job_of(MLDiagBashOperator(task_id="t", bash_command="true"))
    assert job.settings.tags == "" and job.warnings[0].startswith("tags is ignored")


def test_an_operator_with_tags_of_its_own_keeps_them_and_still_gets_a_run(user):
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    from airflow_provider_mldiag import instrument
    from airflow_provider_mldiag.operators.bash import MLDiagBashOperator

    class Dbt(BashOperator):
        def __init__(self, *, tags=None, **kwargs):
            super().__init__(bash_command="dbt", **kwargs)
            self.tags = tags

    class Derived(MLDiagBashOperator):
        def __init__(self, **kwargs):
            self.tags = ["mine"]
            super().__init__(bash_command="true", **kwargs)

    with DAG("d") as dag:
        plain, derived = BashOperator(task_id="plain", bash_command="true"), Derived(task_id="derived")
        without, own = Dbt(task_id="without"), Dbt(task_id="own", tags=["{{ kept }}"])
        mapped = Dbt.partial(task_id="mapped").expand(tags=[["a"]])
    instrument(dag, tags="nightly")
    assert [job_of(task).settings.tags for task in (plain, without, own)] == ["nightly", "", ""]
    assert (without.tags, own.tags, derived.tags) == (None, ["{{ kept }}"], ["mine"])
    unmapped = mapped.unmap({"tags": ["a"]})
    assert (unmapped.tags, job_of(unmapped).settings.tags) == (["a"], "")


def test_a_dag_with_tagged_tasks_is_stored_beside_its_own_tags(user):
    from airflow.sdk import DAG, task
    from airflow.serialization.serialized_objects import DagSerialization

    from airflow_provider_mldiag.operators.bash import MLDiagBashOperator

    with DAG("d", tags=["of-the-dag"], default_args={"tags": "by-default"}) as dag:
        task.mldiag(task_id="decorated", tags=["own"])(job_of)(None)
        MLDiagBashOperator(task_id="plain", bash_command="true")
        MLDiagBashOperator.partial(task_id="mapped", bash_command="true").expand(tags=["a", "b"])
    stored = DagSerialization.from_dict(DagSerialization.to_dict(dag))
    assert (set(stored.tags), len(stored.tasks)) == ({"of-the-dag"}, 3)
    assert [job_of(dag.get_task(name)).settings.tags for name in ("decorated", "plain")] == [
        "own",
        "by-default",
    ]
