"""The verdict in an exception, and the retry policy's decisions."""

import pickle
import subprocess
from datetime import timedelta
from types import SimpleNamespace

import pytest

from mldiag.model.causes import CAUSE, verdict_of


@pytest.mark.parametrize(
    ("cause", "try_number", "max_tries", "decision"),
    [
        ("preempted", 1, 9, ("retry", None)),
        ("service_unavailable", 1, 9, ("retry", None)),
        ("unknown", 1, 9, ("default", None)),
        ("host_oom", 1, 9, ("fail", None)),
        ("capacity", 3, 9, ("retry", timedelta(minutes=40))),
        ("capacity", 9, 9, ("retry", timedelta(hours=4))),
        ("capacity", 11, 19, ("retry", timedelta(minutes=10))),  # the first try after a clearing
    ],
)
def test_the_policys_decisions(cause, try_number, max_tries, decision):
    from airflow_provider_mldiag.failures import with_verdict
    from airflow_provider_mldiag.retries import RetryByCause

    error = with_verdict(RuntimeError("x"), verdict_of(cause, [], CAUSE))
    context = {"task": SimpleNamespace(retries=9, retry_delay=timedelta(minutes=5))}
    found = RetryByCause().evaluate(error, try_number, max_tries, context)
    assert (found.action.value, found.retry_delay) == decision


@pytest.mark.parametrize(
    "error",
    [
        ValueError("x"),
        KeyError("x"),
        MemoryError(),
        OSError(28, "full", "a.pt"),
        subprocess.CalledProcessError(3, "ls"),
    ],
    ids=repr,
)
def test_an_exception_keeps_its_kind_text_and_fields(error):
    from airflow_provider_mldiag.failures import with_verdict

    kind, text, fields = type(error), str(error), ("errno", "filename", "returncode")
    changed = with_verdict(error, verdict_of("disk_full", ["the line"], CAUSE))
    assert isinstance(changed, kind) and type(changed).__name__ == kind.__name__
    assert str(changed).startswith(text) and "disk_full [Resources exhausted]" in str(changed)
    assert [getattr(changed, name, None) for name in fields] == [
        getattr(error, name, None) for name in fields
    ]
    assert type(pickle.loads(pickle.dumps(changed))) is kind
