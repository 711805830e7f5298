"""Logs that are too long to keep whole."""

import tracemalloc

import pytest

from mldiag.analysis.diagnosis.log_filter import LogFilter
from mldiag.analysis.diagnosis.rules import load_rules
from tests.support.failure_logs import DECORATIONS, ONE_OF_EACH, OOM
from tests.support.verdicts import steps, traceback, verdict_on


@pytest.mark.parametrize("error", [OOM, "pkg.StrangeError: no rule knows this"])
@pytest.mark.parametrize("decorate", [str, DECORATIONS["colours"], DECORATIONS["Airflow 3"]])
def test_a_cause_is_found_in_the_middle_of_a_long_log(error, decorate):
    def decorated(text):
        return "".join(f"{decorate(line)}\n" for line in text.splitlines()).encode()

    survived = decorated(traceback(ONE_OF_EACH["disk_full"]) + steps(1, 100))
    noise = decorated("[rank0]: waiting for the others\n") * 40_000
    effects = (
        decorated(traceback("RuntimeError: NCCL error: remote process exited", prefix="[rank0]: ")) * 5000
    )
    verdict = verdict_on(
        survived * 300 + noise + decorated(traceback(error, prefix="[rank1]: ")) + noise + effects
    )
    assert (verdict.rank, verdict.evidence[0]) == (1, f"[rank1]: {error}")


@pytest.mark.parametrize("piece", [steps(1, 9999) + traceback(OOM), "x" * 200_000])
def test_memory_does_not_grow_with_the_log(piece):
    log_filter, data = LogFilter(load_rules), piece.encode()
    load_rules()
    tracemalloc.start()
    for _ in range(300):
        log_filter.add(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(data) / 8
