"""Which of a log's errors is the cause. The logs are model-written."""

import json

import pytest

from mldiag.model.causes import CAUSES
from tests.support.failure_logs import LAUNCHER, ONE_OF_EACH, OOM, SITUATIONS, WATCHDOG
from tests.support.user import ROOT
from tests.support.verdicts import steps, traceback, verdict_on


@pytest.mark.parametrize("cause", CAUSES)
def test_each_cause_is_named_with_its_line(cause):
    verdict = verdict_on(steps(1, 3) + ONE_OF_EACH[cause])
    assert (verdict.cause, verdict.evidence[0], verdict.step) == (cause, ONE_OF_EACH[cause], 3)
    assert f"### `{cause}`" in (ROOT / "docs/reference/troubleshooting.md").read_text()


def test_the_categories_of_hosted_trainers_are_kept():
    having = {name: [c for c, each in CAUSES.items() if each.category == name] for name in CAUSES_BY_CATEGORY}
    assert having == CAUSES_BY_CATEGORY


CAUSES_BY_CATEGORY = {
    "Resources exhausted": ["host_oom", "device_oom", "shared_memory", "disk_full", "capacity"],
    "Training service unavailable": ["service_unavailable"],
    "Unknown error": ["unknown"],
}


@pytest.mark.parametrize(("log", "exit_code", "cause"), SITUATIONS.values(), ids=SITUATIONS)
def test_the_first_cause_wins(log, exit_code, cause):
    assert verdict_on(log, exit_code).cause == cause


def test_the_rank_is_that_of_the_cause_and_not_the_launchers_guess():
    log = (
        steps(7, 8)
        + traceback(OOM, prefix="[rank5]: ")
        + WATCHDOG
        + LAUNCHER
        + "  rank : 0 (local_rank: 0)\n"
    )
    verdict = verdict_on(log)
    assert (verdict.rank, verdict.step, verdict.retry) == (5, 8, False)
    assert verdict.evidence == [f"[rank5]: {OOM}", 'File "/app/train.py", line 7, in run']


def test_a_gpus_figures_become_advice():
    figures = (
        " GPU 0 has a total capacity of 80.00 GiB of which 512.00 MiB is free. Including non-PyTorch memory, "
        "this process has 50.00 GiB memory in use. Of the allocated memory 40.00 GiB is allocated by "
        "PyTorch, and 9.00 GiB is reserved by PyTorch but unallocated."
    )
    advice = verdict_on(OOM + figures).advice
    assert "at least 1.5 GiB more than was free of its 80.0 GiB" in advice
    assert "Other processes held 29.5 GiB" in advice
    assert "9.0 GiB was reserved but unused" in advice


@pytest.mark.parametrize(
    "log",
    [
        "-----BEGIN RSA PRIVATE KEY-----\nAAAA\nplantedAAAA\n-----END RSA PRIVATE KEY-----\n",
        '{"password": "correct planted horse", "user": "x"}\n',
    ],
)
def test_a_secret_is_masked_before_its_lines_are_taken_apart(log):
    evidence = " ".join(verdict_on(log).evidence)
    assert "***" in evidence and "planted" not in evidence


@pytest.mark.parametrize(
    ("error", "retry"),
    [
        ("ValueError: x", False),
        ("vendor.db.OperationalError: x", True),
        ("TimeoutError", True),
        ("OSError: [Errno 98] Address already in use", True),
    ],
)
def test_an_error_that_may_be_temporary_keeps_its_retry(error, retry):
    assert verdict_on(traceback(error)).retry == retry


def test_a_secret_is_masked_before_its_line_is_cut():
    verdict = verdict_on(traceback(f"Oops: {'x' * 560} hf_{'a' * 40} and password=hunter2hunter2"))
    assert "hf_a" not in json.dumps(verdict.as_json()) and "hunter2" not in json.dumps(verdict.as_json())
