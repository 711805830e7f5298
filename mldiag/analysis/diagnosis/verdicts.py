"""Gives one host's verdict from its log, its exit code and its measurements."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from mldiag.analysis.diagnosis.allocations import device_advice, requested_bytes
from mldiag.analysis.diagnosis.facts import Facts, measured_verdict
from mldiag.analysis.diagnosis.first_cause import CandidateCause, candidates_in, first_cause
from mldiag.analysis.diagnosis.incidents import LogIncidents, read_log
from mldiag.analysis.diagnosis.lines import lines_of
from mldiag.analysis.diagnosis.measurements import SystemHistory
from mldiag.analysis.diagnosis.rules import ENDING, RuleBook
from mldiag.model import causes
from mldiag.model.causes import UNKNOWN, Verdict, verdict_of
from mldiag.model.quantities import describe_bytes
from mldiag.model.secrets import Masker
from mldiag.model.terminal_text import shorten

_MAX_QUOTE = 600
_MAX_QUOTES = 5
_RANK = re.compile(r"\b(?:rank[ :=_]{0,2}|task:)(\d{1,6})\b", re.IGNORECASE)
_HOST = re.compile(r"^([\w.-]+):\d+:\d+ \[\d+\]| ON ([\w.-]+) CANCELLED|\bnode: ([\w.-]+)")
_LIBRARY_ADVICE = "Start where the traceback points. No rule covers this error, so it may be temporary."
_CRASH = (
    "The job crashed in native code, with {}",
    "The stack, if there is one, names the call. Check that the native packages it reaches were built for "
    "each other. PYTHONFAULTHANDLER=1 makes Python print the stack.",
)
_SIGNALS = {
    "SIGKILL": (
        "The job was killed, and there is no record of who killed it",
        "SIGKILL comes from the kernel when memory runs out, from a scheduler after a grace period, or "
        "from a person. Check the pod's status for OOMKilled or Evicted, `dmesg`, or `sacct`.",
    ),
    "SIGTERM": (
        "The job was told to stop, and there is no record of who stopped it",
        "SIGTERM comes with preemption, a time limit or a cancellation. Check the scheduler's events.",
    ),
    **dict.fromkeys(("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE"), _CRASH),
}
_CAUSE_OF_SIGNAL = {
    "SIGINT": "cancelled",
    "SIGILL": "environment",
    "SIGXCPU": "timeout",
    "SIGXFSZ": "disk_full",
}


def diagnose(blocks: Iterable[bytes | None], facts: Facts, rules: RuleBook, masker: Masker) -> Verdict:
    """Return why a job failed on one host, with secrets masked. None in ``blocks`` is a gap in the log."""
    log = read_log(lines_of(_masked(blocks, masker)), rules, facts.series.all_stepped_after)
    candidates = candidates_in(log)
    killed = facts.signal in ("SIGKILL", "SIGTERM") or facts.vanished or bool(facts.stopped_by)
    chosen = first_cause(candidates, killed)
    verdict = _log_verdict(chosen, candidates, log) if chosen else verdict_of(UNKNOWN, [], causes.NOTHING)
    measured = measured_verdict(facts, verdict, log)
    if measured:
        evidence = measured.evidence + verdict.evidence[:2] if measured.cause != verdict.cause else []
        rank = verdict.rank if verdict.weight < causes.EFFECT else log.failed_rank
        verdict = dataclasses.replace(
            measured,
            evidence=evidence or verdict.evidence + measured.evidence,
            rank=rank if measured.rank is None else measured.rank,
        )
    elif verdict.cause == UNKNOWN:
        verdict = _exit_verdict(facts, verdict, log)
    verdict = _with_sizes(verdict, facts.series.history)
    step = next((s for s in (facts.step, verdict.step, log.step) if s is not None), None)
    is_only_rank = len(facts.ranks) == 1 and verdict.rank is None and verdict.cause != "hang"
    rank = facts.ranks[0] if is_only_rank else verdict.rank
    quotes = [shorten(masker.text(line).strip(), _MAX_QUOTE) for line in verdict.evidence]
    return dataclasses.replace(
        verdict,
        summary=shorten(masker.text(verdict.summary), 240),
        evidence=list(dict.fromkeys(quotes)),
        host=verdict.host and masker.text(verdict.host),
        step=step,
        rank=rank,
    )


def _masked(blocks: Iterable[bytes | None], masker: Masker) -> Iterator[bytes | None]:
    """Mask secrets before lines are parsed: a private key spans lines, and JSON would lose its quotes."""
    for is_gap, stretch in itertools.groupby(blocks, lambda block: block is None):
        text = b"".join(block if block.endswith(b"\n") else block + b"\n" for block in stretch if block)
        yield None if is_gap else masker.text(text.decode(errors="replace")).encode()


def _log_verdict(chosen: CandidateCause, candidates: list[CandidateCause], log: LogIncidents) -> Verdict:
    error_line, rule = chosen.error_line, chosen.error_line.rule
    line, summary = error_line.line, rule.summary if rule else ""
    if chosen.cause == "user_code" and error_line.exception and not summary:
        summary = f"The job raised {line.message.strip()}"
    frame = error_line.frame or next((each.frame for each in chosen.incident.error_lines if each.frame), None)
    agreeing = [
        each.error_line.line.text
        for each in candidates
        if each.cause == chosen.cause != "user_code"
        and each.error_line.rule is not rule
        and (each.role == ENDING or not (each.incident.survived or each.incident.recovering))
    ]
    rest = error_line.following[:2] if line.message.endswith(":") else []
    quotes = [line.text, *rest, *error_line.calls, *filter(None, [frame]), *agreeing][:_MAX_QUOTES]
    verdict = verdict_of(chosen.cause, quotes, chosen.weight, summary, rule.advice if rule else "")
    named = _RANK.search(line.message) if chosen.cause != "communication" else None
    ranks = [line.rank, int(named[1]) if named else None, log.failed_rank]
    if chosen.cause == "communication":  # the rank that reports it was only left waiting
        ranks.reverse()
    host = _HOST.search(line.message)
    if rule is None and "." in line.message.partition(":")[0]:
        verdict = dataclasses.replace(verdict, advice=_LIBRARY_ADVICE, retry=True)
    return dataclasses.replace(
        verdict,
        retry=verdict.retry if rule is None or rule.retry is None else rule.retry,
        host=line.host or (host[host.lastindex or 0] if host else None),
        rank=next((rank for rank in ranks if rank is not None), None),
        step=chosen.incident.step,
        rule=rule.name if rule else None,
    )


def _exit_verdict(facts: Facts, from_log: Verdict, log: LogIncidents) -> Verdict:
    name = facts.stopped_by or facts.signal
    ended = [f"It exited with code {facts.exit_code}" + (f" ({facts.signal})." if facts.signal else ".")]
    evidence = [
        *(from_log.evidence or [f"At the log's end: {line.text.strip()}" for line in log.last_lines]),
        *ended[: bool(facts.exit_code)],
    ]
    cause = "cancelled" if facts.stopped_by else _CAUSE_OF_SIGNAL.get(name or "")
    if cause or facts.exit_code in (124, 127):  # from timeout(1), and a shell's "not found"
        cause = cause or ("timeout" if facts.exit_code == 124 else "environment")
        evidence = [f"It received {name}."] if facts.stopped_by else evidence
        verdict = verdict_of(cause, evidence, causes.HINT)
        if facts.stopped_by in ("SIGTERM", "SIGHUP"):
            return dataclasses.replace(verdict, advice=_SIGNALS["SIGTERM"][1], retry=True)
        return verdict
    summary, advice = _SIGNALS.get(name or "", (from_log.summary, from_log.advice))
    if facts.vanished and from_log.rule is None:
        summary = "The job or its machine disappeared without reporting an error"
        advice = _SIGNALS["SIGKILL"][1]
    summary = summary.format(name) if name in _SIGNALS else summary
    return dataclasses.replace(from_log, summary=summary, advice=advice, evidence=evidence)


def _with_sizes(verdict: Verdict, history: SystemHistory) -> Verdict:
    quoted = " ".join(verdict.evidence)
    if verdict.cause == "device_oom":
        advice = " ".join(filter(None, [device_advice(quoted), verdict.advice]))
        return dataclasses.replace(verdict, advice=advice, evidence=[*verdict.evidence, *_gpus(history)])
    if verdict.cause != "host_oom":
        return verdict
    requested = requested_bytes(quoted)
    memory = history.memory(requested)
    if memory is None:
        failed = f"The allocation that failed was {describe_bytes(requested)}. " if requested else ""
        return dataclasses.replace(verdict, advice=failed + verdict.advice)
    figures: dict[str, float | str | None] = {
        "job_peak_bytes": memory.job,
        "others_bytes": memory.others,
        "limit_bytes": memory.limit,
        "limit_of": memory.scope,
        "growth": memory.growth,
        "requested_bytes": requested or None,
    }
    evidence = [*verdict.evidence, memory.describe()]
    return dataclasses.replace(verdict, evidence=evidence, advice=memory.advice(), memory=figures)


def _gpus(history: SystemHistory) -> list[str]:
    used = {name: value for name, value in history.gpus.items() if name.endswith("/memory_used_bytes")}
    if not used:
        return []
    index = max(used, key=used.__getitem__).partition("/")[0]
    held, total = (history.gpus.get(f"{index}/memory_{part}_bytes", 0.0) for part in ("used", "total"))
    others = history.gpus.get(f"{index}/memory_others_bytes", 0.0)
    lines = [f"GPU {index} held {describe_bytes(held)} of {describe_bytes(total)} at its fullest."]
    if others > total / 20:
        lines.append(f"Processes outside the job held up to {describe_bytes(others)} more of it.")
    return lines
