"""Finding the stored lines that a verdict quotes."""

import dataclasses
import json
import time
import zipfile

import pytest

from mldiag.analysis.clues.log_places import quoted_places
from mldiag.analysis.diagnosis.stored import attempt_verdict
from mldiag.logs import Explorer, Filter
from mldiag.model.causes import CAUSE, verdict_of
from mldiag.store.catalog import open_store
from tests.support.failure_logs import DECORATIONS, OOM
from tests.support.in_process_cli import user as user
from tests.support.stored import Writer
from tests.support.verdicts import steps, traceback

FRAME = '  File "/app/train.py", line 7, in run'


def found(user):
    """For each line of evidence: its host, its number in that host's log, and its text there."""
    run = open_store(str(user.store)).run("r")
    attempt, lines = run.attempts[-1], []
    for place in quoted_places(run, attempt.id, attempt_verdict(run, attempt)):
        if place:
            page = Explorer(run, attempt.id, Filter(host=place.host)).page(limit=100_000)
            number = page.ids.index(place.id)
            place = (place.host, number, page.entries[number].text)
        lines.append(place)
    return lines


@pytest.mark.parametrize("is_one_write", [False, True])
def test_a_repeated_error_is_found_where_the_job_died_of_it(user, is_one_write):
    survived = traceback(OOM) + steps(1, 10)
    pieces = [survived, survived, traceback(OOM), "cleaning up\n" * 600, traceback(OOM)]
    writer = Writer(user.store, "r")
    for after, text in enumerate(["".join(pieces)] if is_one_write else pieces):
        writer.print(text, after)
    writer.end("failed", 1)
    assert found(user)[:2] == [("h0", 31, OOM), ("h0", 29, FRAME)]


def test_the_frame_is_that_of_the_errors_own_rank(user):
    own, other = (traceback(e, prefix=f"[rank{r}]: ").splitlines() for r, e in ((1, OOM), (0, "OSError: x")))
    log = "".join(f"{line}\n" for pair in zip(own, other, strict=True) for line in pair)
    Writer(user.store, "r", ranks=[0, 1]).print(log).end("failed", 1)
    assert found(user)[:2] == [("h0", 6, f"[rank1]: {OOM}"), ("h0", 2, f"[rank1]: {FRAME}")]


@pytest.mark.parametrize("decoration", DECORATIONS)
def test_a_line_is_found_under_whatever_a_logger_has_added(user, decoration):
    lines = [DECORATIONS[decoration](line) for line in (steps(1, 3) + traceback(OOM)).splitlines()]
    Writer(user.store, "r").print("\n".join([*lines, ""])).end("failed", 1)
    error, frame = found(user)[:2]
    assert "allocate" in error[2] and "/app/train.py" in frame[2]


@pytest.mark.parametrize(
    ("stored", "quoted"),
    [
        ("ValueError:\tbad " + "x" * 900, "ValueError: bad " + "x" * 583 + "…"),
        ("ValueError: the key abcdefghijklmnopqrstuvwxyz is wrong", "ValueError: the key *** is wrong"),
        ("ValueError: the key *** is wrong", "ValueError: the key abcdefghijklmnopqrstuvwxyz is wrong"),
        (json.dumps({"message": 'ValueError: "é" is wrong'}), 'ValueError: "é" is wrong'),
    ],
)
def test_a_quote_may_be_shortened_or_masked_differently(user, stored, quoted):
    verdict = verdict_of("user_code", [quoted, "OSError: this was never printed"], CAUSE)
    log = f"ValueError: another\n{stored}\nmldiag:   evidence: {quoted}\n"
    Writer(user.store, "r", verdict=verdict).print(log).end("failed", 1)
    assert found(user) == [("h0", 1, stored), None]


def test_the_host_that_printed_it_is_found_although_another_is_blamed(user):
    error = "RuntimeError: rank 0 has not answered"
    blame = dataclasses.replace(verdict_of("hang", [error], CAUSE), rank=0, host="h1")
    silent = verdict_of("unknown", ["It exited with code 1."], 0)
    Writer(user.store, "r", verdict=silent).print(f"{error}\n" + steps(1, 9)).end("failed", 1)
    Writer(user.store, "r", host="h1", ranks=[1], verdict=blame).print(f"a\n{error}\n").end("failed", 1)
    assert found(user) == [("h1", 1, error)]


def test_a_lost_hosts_last_lines_are_the_last_of_their_kind(user):
    long_ago = time.time() - 10_000
    writer = Writer(user.store, "r", started_at=long_ago, heartbeat_at=long_ago)
    writer.print("loading\nwaiting\n" * 50)
    assert found(user) == [("h0", 97, "waiting"), ("h0", 98, "loading")]


def test_the_bundles_report_has_the_evidence_with_its_context(user):
    log = steps(1, 100) + traceback("ValueError: <b>bad</b>") + "".join(f"after {n}\n" for n in range(600))
    Writer(user.store, "r").print(log).end("failed", 1)
    user.mldiag("bundle", "r", "-o", user.folder / "b.zip")
    with zipfile.ZipFile(user.folder / "b.zip") as archive:
        report = archive.read("report.html").decode()
    assert "<mark>ValueError: &lt;b&gt;bad&lt;/b&gt;</mark>\nafter 0\n" in report
    assert report.count("<mark>") == 2 and report.count("step 100 loss") == 1
    assert "after 19<" in report and "after 300" not in report and "after 599" in report
