"""The exit handler ``failure_report``."""

from pathlib import Path

import pytest
from kfp import dsl

from mldiag.model.links import pipeline_run_url
from mldiag_kfp import failure_report, instrument
from mldiag_kfp.compile_time.step_command import options_in
from tests.integration.kfp_components.backend import RUN, Pod, compiled, container_running, containers

component = dsl.component(base_image="python:3.11", install_kfp_package=False)


@component
def prepare():
    pass


@component
def train(path: str):
    open(path).close()


def pipeline(path, **arguments):
    @dsl.pipeline(name="nightly")
    def nightly():
        with dsl.ExitHandler(failure_report(install_kfp_package=False, **arguments)):
            train(path=path).after(prepare())

    return nightly


def report(user):
    return max(user.folder.glob("pipeline_root/**/mldiag-failure-report/report")).read_text()


def test_the_exit_handler_names_the_failed_step_of_its_own_pipeline_run(user, local_runner, capsys):
    with pytest.raises(RuntimeError):
        instrument(pipeline("absent.csv"))()
    log, (failed, _) = capsys.readouterr().out, user.runs()
    assert log.count("mldiag: verdict: missing_input") == 2  # in the step's log, and in the handler's
    assert f"step nightly.train failed: http://console.test/runs/{failed.id}" in log
    assert all(
        text in report(user) for text in ("1 of 2 recorded steps failed", "nightly.train", "absent.csv")
    )
    instrument(pipeline(__file__))()
    page = pipeline_run_url("http://console.test", user.runs()[0].task)
    assert report(user) == f"## 0 of 2 recorded steps failed\n\n[Open the pipeline run]({page})\n"
    summaries = [each.read_text() for each in user.folder.glob("pipeline_root/**/mldiag_summary")]
    assert sum(f"[Pipeline run]({page})" in text for text in summaries) == 2


def test_it_says_so_when_the_failed_step_has_no_run(user, local_runner):
    with pytest.raises(RuntimeError):
        instrument(pipeline("absent.csv"), tasks="prepare")()
    assert "not instrumented" in report(user)


def test_on_a_back_ends_folders_it_finds_a_step_that_published_nothing(user, volume, monkeypatch):
    from mldiag_kfp.report import main

    pod = Pod(user, instrument(container_running("sh", "-c", "echo 'Disk quota exceeded'; exit 1")))
    assert "mldiag: verdict: disk_full" in pod.run(check=False).stderr
    monkeypatch.setenv("MLDIAG_STORE", str(user.store))
    uri = f"minio://mlpipeline/v2/artifacts/train/{RUN}/mldiag-failure-report/{RUN[:-1]}0/report"
    main("{}", uri, str(user.folder / "report"), {"state": "FAILED"})
    assert "Disk quota exceeded" in Path(user.folder / "report").read_text()


def test_it_is_never_cached_or_wrapped(user):
    spec = compiled(instrument(pipeline("x"), stop_on="hang"), user.folder)[0]
    assert not spec["root"]["dag"]["tasks"]["mldiag-failure-report"]["cachingOptions"]
    wrapped = {name: options_in(each["command"]) for name, each in containers(spec).items()}
    assert {name: found and found.settings["stop_on"] for name, found in wrapped.items()} == {
        "mldiag-failure-report": None,
        "prepare": "hang",
        "train": "hang",
    }
