"""Lays out why a run is slow as text and tables, for terminals, Markdown and the support bundle."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mldiag.analysis.findings.explanation import Explanation, RankStep
from mldiag.analysis.performance.sections import Section, lines_of, printable, seconds_text
from mldiag.model.findings import KINDS, Finding, describe_speedup
from mldiag.model.step_parts import PARTS, TRACE
from mldiag.model.wording import counted

_RANKS_SHOWN = 8


def headline_of(explanation: Explanation) -> str:
    """Say how many findings there are, and from what. Without measurements, it claims no health."""
    count, source = len(explanation.findings), "the trace" if explanation.source == TRACE else "stack samples"
    steps = f" of {counted(explanation.steps, 'step')}" if explanation.steps else ""
    found = counted(count, "finding") if count else "No findings"
    if explanation.source is None:
        return f"{found}, but the time of its steps was not measured."
    return f"{found} in {source}{steps}" + ("." if count else ": nothing that mldiag checks slows this job.")


def title_of(finding: Finding) -> str:
    gain = f", up to {describe_speedup(finding.speedup)} faster without it" if finding.speedup else ""
    return KINDS.get(finding.kind, finding.kind) + gain


def place_of(finding: Finding) -> str | None:
    """Return the finding's line with its whole path, in the form that editors open."""
    place = finding.where
    return f"{place.file}:{place.line}, in {place.function}" if place else None


def step_sections(explanation: Explanation) -> list[Section]:
    """Return the tables of a step's parts, with the ranks side by side if there are several."""
    ranks = _shown_ranks(explanation)
    of_ranks = [f"rank {each.rank}" for each in ranks]
    whole = sum(explanation.step.values())

    def times(name: str, mean: float, share: str, own: Sequence[float]) -> list[str]:
        return [name, seconds_text(mean), share, *map(seconds_text, own)]

    rows = [
        times(text, seconds, f"{seconds / whole:.1%}", [each.step.get(part, 0.0) for each in ranks])
        for part, text in PARTS.items()
        if (seconds := explanation.step.get(part))
    ]
    if rows:
        rows.append(times("all", whole, "100.0%", [sum(each.step.values()) for each in ranks]))
    if explanation.device_idle is not None:
        idle = ["" if each.device_idle is None else f"{each.device_idle:.1%}" for each in ranks]
        rows.append(["the device is idle", "", f"{explanation.device_idle:.1%}", *idle])
    hidden = [
        [text, seconds_text(total / len(explanation.ranks))]
        + [seconds_text(each.hidden.get(part, 0.0)) for each in ranks]
        for part, text in PARTS.items()
        if (total := sum(each.hidden.get(part, 0.0) for each in explanation.ranks))
    ]
    sections = [
        Section(
            ("part of a step" if whole else "", "time" if whole else "", "share", *of_ranks),
            rows,
            2 + len(ranks),
        ),
        Section(("costs nothing, since the device is busy", "time", *of_ranks), hidden, 1 + len(ranks)),
    ]
    return [section for section in sections if section.rows]


def notes_of(explanation: Explanation) -> list[str]:
    count = len(explanation.ranks)
    left_out = f"The tables show {_RANKS_SHOWN} of {count:,} ranks. The JSON has them all."
    return [*explanation.notes, *[left_out] * (count > _RANKS_SHOWN)]


def explanation_lines(explanation: Explanation) -> Iterator[str]:
    """Yield the whole explanation as lines that are safe to print."""
    yield headline_of(explanation)
    for number, finding in enumerate(explanation.findings, 1):
        yield from ("", printable(f"{number}. {title_of(finding)}"))
        facts: dict[str, Sequence[str | None]] = {
            "summary": [finding.summary],
            "where": [place_of(finding)],
            "evidence": finding.evidence,
            "advice": [finding.advice],
        }
        for name, texts in facts.items():
            for at, text in enumerate(filter(None, texts)):
                yield printable(f"{'' if at else name:<12}{text}")
    yield from lines_of(step_sections(explanation))
    if notes := notes_of(explanation):
        yield from ("", *map(printable, notes))


def _shown_ranks(explanation: Explanation) -> list[RankStep]:
    """Choose the ranks that get a column: of many, those that a finding names, and then the lowest."""
    if len(explanation.ranks) < 2:
        return []
    named = {finding.rank for finding in explanation.findings}
    chosen = sorted(explanation.ranks, key=lambda each: (each.rank not in named, each.rank))[:_RANKS_SHOWN]
    return sorted(chosen, key=lambda each: each.rank)
