"""The gate in a running Airflow."""

import pytest

import mldiag
from tests.support.console import get

pytestmark = pytest.mark.xdist_group("airflow")


def test_the_first_run_passes_and_a_slower_one_fails_once_or_warns(airflow):
    first = airflow.trigger("gated", seconds=[1, 2]).wait()
    assert first.instances()["fails", -1]["state"] == "success"
    assert any("warning: nothing was judged: no baseline" in line for line in first.log("fails"))
    assert first.instances()["mistyped", -1]["state"] == "failed"

    second = airflow.trigger("gated", seconds=[1, 2.5]).wait()
    ends = {name: (each["state"], each["try_number"]) for (name, _), each in second.instances().items()}
    assert (ends["fails"], ends["warns"]) == (("failed", 1), ("success", 1))
    for name in ("fails", "warns"):
        report = second.xcoms(name)["mldiag_report"]
        assert [(each["run"]["name"], each["verdict"]) for each in report["comparisons"]] == [
            ("gated.train[1]", "slower"),
            ("gated.train[0]", "same"),
        ]
        assert any(line.startswith("mldiag: regression: gated.train[1]") for line in second.log(name))
        assert list(second.links(name)) == ["Comparison"]
    assert "step time +25%" in get(second.links("fails")["Comparison"]).text
    whole = mldiag.pipeline_goodput(second.runs("train")[0])
    assert len(whole.runs) == 2 and all(run.parts["queueing"] > 0 for run in whole.runs)
