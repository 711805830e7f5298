"""Gives the verdict on a stored attempt, diagnosing from the store any host that left none."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence

from mldiag.analysis.diagnosis.facts import Facts
from mldiag.analysis.diagnosis.log_filter import LogFilter
from mldiag.analysis.diagnosis.rules import RuleBook, load_rules
from mldiag.analysis.diagnosis.series import HostMeasurements, is_evidence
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

_MAX_HOSTS_READ = 16
_RECENT_CHUNKS = 40
ENTRY_SECONDS = 0.05  # seconds that one stored log entry may span
_FIRST_CHUNKS = 20  # to see how memory use began


def attempt_verdict(
    run: Run, attempt: Attempt, rules: RuleBook | None = None, status_text: bytes = b"", whole: bool = True
) -> Verdict | None:
    """Return why an attempt failed, or None if none of its hosts did.

    With ``rules`` or ``status_text`` (a pod's status), the hosts are diagnosed again. With ``whole`` off,
    only the start and the end of each host's data are read, and no other run.
    """
    failed = {host.name for host in attempt.hosts if host.state in UNSUCCESSFUL}
    latest = {status.host: status for status in run.writers(attempt.id) if status.host in failed}
    writers = sorted(latest.values(), key=lambda status: status.ended_at or status.heartbeat_at)
    verdicts, unread = [], _MAX_HOSTS_READ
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
    compared = next((s.verdict for s in writers if s.verdict and s.verdict.last_good), None)
    if compared:
        verdict = dataclasses.replace(verdict, last_good=compared.last_good, changes=compared.changes)
    elif whole:
        with contextlib.suppress(StoreError):
            info = run.info(attempt.id)
            verdict = with_changes(verdict, find_last_good(run.store, run.writers()[0], info), info)
    # A host may blame a rank that runs on another host.
    owners = [host.name for host in attempt.hosts if verdict.rank in host.ranks]
    return dataclasses.replace(verdict, host=owners[0]) if len(owners) == 1 < len(attempt.hosts) else verdict


def host_verdict(
    status: Status, blocks: Iterable[bytes | None], series: HostMeasurements, rules: RuleBook, masker: Masker
) -> Verdict:
    """Diagnose one host from its status, its log's excerpt and its measurements."""
    outcome = status.outcome or Outcome("lost")
    vanished = outcome.state == "lost" or outcome.error == VANISHED
    stopped_by = outcome.signal if outcome.state == "cancelled" else None
    facts = Facts(outcome.exit_code, stopped_by, vanished, status.step, status.ranks, status.events, series)
    # The error gets a time marker, because it came after all steps.
    error = b"" if vanished or not outcome.error else f"\n{outcome.error}\n".encode(errors="replace")
    verdict = diagnose(itertools.chain(blocks, [stamp(math.inf), error]), facts, rules, masker)
    is_elsewhere = verdict.cause == "hang" and verdict.rank not in (None, *status.ranks)
    return dataclasses.replace(verdict, host=None if is_elsewhere else verdict.host or status.host)


def verdict_from_outside(
    source: RunFiles | None,
    status: Status,
    outcome: Outcome,
    log: Iterable[tuple[float, str]],
    scheduler_report: str,
    rules: RuleBook,
    masker: Masker,
) -> Verdict:
    """Diagnose a remote host from what it stored, its runtime's log and its scheduler's report."""
    log_filter, series = LogFilter(lambda: rules), HostMeasurements()
    if source:
        _read_host(source, status, log_filter, series, whole=False)
    for at, text in log:
        if not text.startswith("mldiag: "):
            log_filter.add(stamp(at) + text.encode(errors="replace"))
    log_filter.add(stamp(math.inf) + scheduler_report.encode(errors="replace"))
    status = dataclasses.replace(status, outcome=outcome)
    return host_verdict(status, log_filter.excerpt(), series, rules, masker)


def _from_the_store(source: RunFiles, status: Status, rules: RuleBook, extra: bytes, whole: bool) -> Verdict:
    log_filter, series = LogFilter(lambda: rules), HostMeasurements()
    _read_host(source, status, log_filter, series, whole)
    log_filter.add(stamp(math.inf) + extra)  # no step came after it
    return host_verdict(status, log_filter.excerpt(), series, rules, Masker())


def _read_host(
    source: RunFiles, status: Status, log_filter: LogFilter, series: HostMeasurements, whole: bool
) -> None:
    middle = range(status.first_chunk + _FIRST_CHUNKS, status.chunk_count - _RECENT_CHUNKS)
    for chunk in chunks_with_tail(source.chunks(status), range(0) if whole else middle):
        wanted = frozenset(name for group, _, name in chunk.names() if is_evidence(group, name))
        for table in chunk.tables(wanted):
            series.add(table)
        for entry in chunk.log():
            log_filter.add(stamp(entry.time + ENTRY_SECONDS) + entry.text.encode(errors="replace"))


def strongest(verdicts: Sequence[Verdict]) -> Verdict:
    """Return the most informative of the hosts' verdicts, given in the order in which the hosts ended."""
    verdict = max(verdicts, key=lambda each: (each.weight, each.cause not in ("communication", "cancelled")))
    first = verdicts[0]
    if verdict.cause != "communication" or first.cause != causes.UNKNOWN:
        return verdict
    # The other hosts only noticed that the first was gone.
    evidence = [f"{first.host} ended first. {first.summary}.", *verdict.evidence]
    return dataclasses.replace(verdict, evidence=evidence, host=first.host, rank=first.rank, step=first.step)
