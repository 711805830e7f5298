"""The verdict on an attempt: from its hosts' own, and from the store for a host that left none."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence

from mldiag.analysis.diagnosis.facts import Facts
from mldiag.analysis.diagnosis.log_filter import LogFilter
from mldiag.analysis.diagnosis.rules import RuleBook, load_rules
from mldiag.analysis.diagnosis.series import Series, is_evidence
from mldiag.analysis.diagnosis.timing import stamp
from mldiag.analysis.diagnosis.verdicts import diagnose
from mldiag.analysis.performance.last_good import find_last_good, with_changes
from mldiag.model import causes
from mldiag.model.causes import Verdict
from mldiag.model.errors import StoreError
from mldiag.model.secrets import Masker
from mldiag.model.states import UNSUCCESSFUL, VANISHED, Outcome
from mldiag.store.attempts import Attempt
from mldiag.store.formats.records import Status
from mldiag.store.read.logs import chunks_with_tail
from mldiag.store.run import Run
from mldiag.store.run_files import RunFiles

_MOST_HOSTS_READ = 16
_RECENT_CHUNKS = 40
_LINES_TOGETHER = 0.05  # seconds, that one stored entry may span
_FIRST_CHUNKS = 20  # for how its memory began


def attempt_verdict(
    run: Run, attempt: Attempt, rules: RuleBook | None = None, status_text: bytes = b"", whole: bool = True
) -> Verdict | None:
    """None unless a host has failed. With ``rules`` or the text of a pod's status, hosts are judged anew.

    Unless ``whole``, only the start and the end of what a host stored are read, and no other run.
    """
    failed = {host.name for host in attempt.hosts if host.state in UNSUCCESSFUL}
    latest = {status.host: status for status in run.writers(attempt.id) if status.host in failed}
    writers = sorted(latest.values(), key=lambda status: status.ended_at or status.heartbeat_at)
    verdicts, unread = [], _MOST_HOSTS_READ
    for status in writers:
        found = [status.verdict] if status.verdict else []
        if unread and (rules or status_text or not found):
            unread -= 1
            found.insert(0, _from_the_store(run.source, status, rules or load_rules(), status_text, whole))
        if found:  # the agent saw more of a long log
            verdicts.append(max(found, key=lambda verdict: verdict.weight))
    if not verdicts:
        return None
    verdict = strongest(verdicts)
    told = next((s.verdict for s in writers if s.verdict and s.verdict.last_good), None)
    if told:
        verdict = dataclasses.replace(verdict, last_good=told.last_good, changes=told.changes)
    elif whole:
        with contextlib.suppress(StoreError):
            info = run.info(attempt.id)
            verdict = with_changes(verdict, find_last_good(run.store, run.writers()[0], info), info)
    # A host may blame a rank of another.
    having = [host.name for host in attempt.hosts if verdict.rank in host.ranks]
    return dataclasses.replace(verdict, host=having[0]) if len(having) == 1 < len(attempt.hosts) else verdict


def host_verdict(
    status: Status, blocks: Iterable[bytes | None], series: Series, rules: RuleBook, masker: Masker
) -> Verdict:
    outcome = status.outcome or Outcome("lost")
    vanished = outcome.state == "lost" or outcome.error == VANISHED
    facts = Facts(
        outcome.exit_code,
        outcome.signal if outcome.state == "cancelled" else None,
        vanished,
        status.step,
        status.ranks,
        status.events,
        series,
    )
    # Stamped, because it comes after all steps.
    told = b"" if vanished or not outcome.error else f"\n{outcome.error}\n".encode(errors="replace")
    verdict = diagnose(itertools.chain(blocks, [stamp(math.inf), told]), facts, rules, masker)
    is_elsewhere = verdict.cause == "hang" and verdict.rank not in (None, *status.ranks)
    return dataclasses.replace(verdict, host=None if is_elsewhere else verdict.host or status.host)


def verdict_from_outside(
    source: RunFiles | None,
    status: Status,
    outcome: Outcome,
    log: Iterable[tuple[float, str]],
    told: str,
    rules: RuleBook,
    masker: Masker,
) -> Verdict:
    """From what a host stored, the ``log`` that its runtime kept, and what its scheduler ``told``."""
    sieve, series = LogFilter(lambda: rules), Series()
    if source:
        _read_host(source, status, sieve, series, whole=False)
    for at, text in log:
        if not text.startswith("mldiag: "):
            sieve.add(stamp(at) + text.encode(errors="replace"))
    sieve.add(stamp(math.inf) + told.encode(errors="replace"))
    return host_verdict(dataclasses.replace(status, outcome=outcome), sieve.excerpt(), series, rules, masker)


def _from_the_store(source: RunFiles, status: Status, rules: RuleBook, extra: bytes, whole: bool) -> Verdict:
    sieve, series = LogFilter(lambda: rules), Series()
    _read_host(source, status, sieve, series, whole)
    sieve.add(stamp(math.inf) + extra)  # no step came after it
    return host_verdict(status, sieve.excerpt(), series, rules, Masker())


def _read_host(source: RunFiles, status: Status, sieve: LogFilter, series: Series, whole: bool) -> None:
    middle = range(status.first_chunk + _FIRST_CHUNKS, status.chunk_count - _RECENT_CHUNKS)
    for chunk in chunks_with_tail(source.chunks(status), range(0) if whole else middle):
        wanted = frozenset(name for group, _, name in chunk.names() if is_evidence(group, name))
        for table in chunk.tables(wanted):
            series.add(table)
        for entry in chunk.log():
            sieve.add(stamp(entry.time + _LINES_TOGETHER) + entry.text.encode(errors="replace"))


def strongest(verdicts: Sequence[Verdict]) -> Verdict:
    """``verdicts`` are in the order in which their hosts ended."""
    verdict = max(verdicts, key=lambda each: (each.weight, each.cause not in ("communication", "cancelled")))
    first = verdicts[0]
    if verdict.cause != "communication" or first.cause != causes.UNKNOWN:
        return verdict
    # The others only noticed that it was gone.
    evidence = [f"{first.host} ended first. {first.summary}.", *verdict.evidence]
    return dataclasses.replace(verdict, evidence=evidence, host=first.host, rank=first.rank, step=first.step)
