"""Plans under a running Airflow."""

import pytest

pytestmark = pytest.mark.xdist_group("airflow")


def plan_line(dag_run, task_id, try_number=1):
    (line,) = [line for line in dag_run.log(task_id, try_number) if line.startswith("mldiag: plan: ")]
    return line.removeprefix("mldiag: plan: ")


def test_plain_tasks_keep_their_results_and_follow_the_plan(airflow):
    plain, planned = airflow.trigger("unplanned"), airflow.trigger("planned")
    found = planned.wait().results()
    assert found == plain.wait().results()
    assert found["fit.team", 1] == ("success", 1, {"return_value": "B"})
    assert found["unnamed", -1][0] == "skipped"
    operators = [
        {key: each["operator_name"] for key, each in r.instances().items()} for r in (plain, planned)
    ]
    assert operators[0] == operators[1]
    assert (airflow.user.folder / "called-planned").read_text() == "_BashDecoratedOperator"

    runs = [run for task_id in {task_id for task_id, _ in found} for run in planned.runs(task_id)]
    assert {run.name.removeprefix("planned."): run.info().profile for run in runs} == {
        **dict.fromkeys(("fit.team[0]", "fit.team[1]", "fit.retry"), "10-12"),
        **dict.fromkeys(("train_command", "train_function", "train_mapped[0]", "train_gate"), "7"),
    }
    mapped = {"fit.team[0]": {"word": "a"}, "fit.team[1]": {"word": "b"}, "train_mapped[0]": {"number": 3}}
    assert [(run.state, run.config) for run in runs] == [
        ("succeeded", {"dag": "planned", **mapped.get(run.name.removeprefix("planned."), {})}) for run in runs
    ]
    assert len(runs) == 7
    assert plan_line(planned, "fit.retry", 2) == plan_line(planned, "fit.retry", 1)
    assert plan_line(planned, "train_command") == "rule 2 chose 7; ranks 0; memory=true; budget 2 captures"
    assert planned.run("train_command").info().plan == plan_line(planned, "train_command")
    assert planned.runs("fit.team")[1].id in planned.links("fit.team", map_index=1)["Diagnostics"]
    assert planned.run("train_gate").id in planned.links("train_gate")["Diagnostics"]
    assert planned.links("unnamed") == {}


def test_the_trigger_beats_the_task_and_that_the_plan_which_goes_by_the_dag_runs_time(airflow):
    def run_at(run_after, **conf):
        return airflow.trigger("daily", run_after=run_after, **conf).wait()

    first = run_at("2024-06-01T22:10:00Z")  # ten past midnight in Berlin
    assert plan_line(first, "train").endswith(", so rule 2 chose 2 (the first run of 2024-06-02); ranks 0")
    assert plan_line(first, "own") == "the task itself chose 3; ranks 0-1; shapes=true"
    second = run_at("2024-06-02T21:50:00Z")
    assert plan_line(second, "train") == (
        "rule 1 does not apply (Sun 2024-06-02 23:50 Europe/Berlin is outside * 2 * * *), rule 2 does not "
        f"apply (run {first.run('train').id} was the first of 2024-06-02), so nothing is scheduled"
    )
    triggered = run_at("2024-06-02T21:55:00Z", mldiag_profile="50-60")
    schedules = [
        [r.run(task).info().profile for task in ("train", "own")] for r in (first, second, triggered)
    ]
    assert schedules == [["2", "3"], ["off", "3"], ["50-60", "50-60"]]
