"""The gate's step on a back end's folders, and its place in the compiled pipeline."""

import pytest
from kfp import dsl

import mldiag
from mldiag.model.identity import Task
from mldiag_kfp import instrument, regression_gate
from mldiag_kfp.compile_time.step_command import options_in
from mldiag_kfp.gate import main
from tests.integration.kfp_components.backend import RUN, compiled, container_running, containers
from tests.support.timelines import EPOCH, NIGHT, Timeline


def trained(user, night, seconds):
    of = Task("kfp", "default", "nightly", f"{RUN[:-1]}{night}", "Train it", None, f"instance-{night}")
    Timeline(user.store, task=of, at=EPOCH + night * NIGHT).steps([seconds] * 30).end(**{"a|b": 1.0})


@pytest.fixture
def gate(user, capfd, monkeypatch):
    monkeypatch.setenv("MLDIAG_CONSOLE_URL", "http://console.test")

    def run(night, on_regression="fail"):
        uri = f"minio://mlpipeline/v2/artifacts/nightly/{RUN[:-1]}{night}/mldiag-gate/{RUN}/report"
        given = {"names": ["train", "Train it"], "slower": "10%", "on_regression": on_regression}
        code = main("{}", uri, str(user.folder / "report"), given)
        return code, capfd.readouterr().err, (user.folder / "report").read_text()

    return run


def test_it_passes_warns_or_fails_and_publishes_the_comparison(user, gate):
    code, log, _ = gate(1)
    assert code == 1 and "It must be instrumented" in log
    trained(user, 1, 1.0)
    code, log, report = gate(1)
    assert code == 0 and "no baseline" in report
    assert (
        report.startswith("## The gate passed, but judged nothing") and "warning: nothing was judged" in log
    )
    code, log, _ = gate(2)
    assert code == 0 and "from the cache" in log
    trained(user, 3, 1.2)
    code, log, report = gate(3, on_regression="warn")
    assert code == 0 and "mldiag: warning: regression: " in log
    assert report.startswith("## Regression") and "| a\\|b | 1 | 1 | \\+0.0\\% |" in report
    code, log, _ = gate(3)
    assert code == 1 and "http://console.test/runs/" in log and "1.00 s  1.20 s" in log
    code, log, _ = gate(4)  # the same pipeline again
    assert code == 1 and "from the cache" in log


def test_it_comes_after_its_step_and_is_never_cached_or_wrapped(user):
    def pipeline(**arguments):
        @dsl.pipeline
        def nightly(margin: str = "5%"):
            step = container_running("true")().set_display_name("Train it")
            regression_gate(step, **{"slower": margin, "worse": {"loss": "1%"}, **arguments})

        return instrument(nightly)

    spec = compiled(pipeline(), user.folder)[0]
    task = spec["root"]["dag"]["tasks"]["mldiag-gate"]
    assert (task["dependentTasks"], task["cachingOptions"]) == (["train"], {})
    assert task["inputs"]["parameters"]["names"]["runtimeValue"]["constant"] == ["train", "Train it"]
    assert options_in(containers(spec)["mldiag-gate"]["command"]) is None
    with pytest.raises(mldiag.SettingError, match="a percentage"):
        pipeline(slower=0.1)
