"""Renders the support bundle's HTML report. The page has no script and loads nothing."""

from __future__ import annotations

import functools
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

from mldiag.analysis.clues.log_places import excerpts_around, quoted_places
from mldiag.analysis.findings.explanation import Explanation
from mldiag.analysis.performance.explanation_report import (
    headline_of,
    notes_of,
    place_of,
    step_sections,
    title_of,
)
from mldiag.model import jsontext
from mldiag.model.causes import Verdict
from mldiag.model.number_text import describe_number, describe_time
from mldiag.model.quantities import describe_bytes, describe_seconds
from mldiag.store.run import Run

_LOG_LINES, _LONGEST_LINE, _MAX_EVENTS, _MAX_CONFIG_KEYS = 40, 400, 20, 30
_CONTEXT_LINES = 20  # on each side of a line of evidence
_LONGEST_EVIDENCE = 2000
_WIDTH, _HEIGHT = 300, 70
_CHARTED = (
    "step_time",
    "system/process/memory_bytes",
    "system/gpu/0/memory_used_bytes",
    "system/disk/free_bytes",
)
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1"><style>
:root { color-scheme: light dark; --sunken: #8882 }
body { font: 14px/1.45 system-ui, sans-serif;
  max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.05rem; margin: 1.4rem 0 .4rem }
pre { background: var(--sunken); border-radius: 6px; padding: .6rem; font-size: 12px; white-space: pre-wrap }
pre, td, h1, p, li { overflow-wrap: anywhere } td { padding: .1rem 1rem .1rem 0; vertical-align: top }
mark { background: #e6b80055; color: inherit; font-weight: 700 }
@media (min-width: 640px) { td:not(:last-child) { white-space: nowrap } }
.verdict { border-left: 4px solid #c0392b; padding-left: 1rem }
.finding { border-left: 4px solid #b9770e; padding-left: 1rem }
figure { display: inline-block; vertical-align: top; margin: 0 1.2rem .8rem 0; font-size: 12px; width: 300px }
svg { display: block; background: var(--sunken) } polyline { fill: none; stroke: #5577e6; stroke-width: 1.5 }
</style>"""


def report(
    run: Run,
    facts: Mapping[str, Any],
    explanation: Explanation,
    config: Mapping[str, Any],
    mask: Callable[[str], str],
    verdicts: Mapping[str, Verdict | None],
) -> str:
    """Returns the page. ``facts`` is the content of job_state.json. It and ``config`` are masked already."""
    attempts, url = facts["attempts"], escape(facts["url"])
    diagnosed = next((each for each in reversed(attempts) if each["verdict"]), None)
    shown = diagnosed or attempts[-1]
    host = diagnosed and diagnosed["verdict"]["host"]
    hosts = {each.name for each in run.attempt(shown["id"]).hosts}
    lines = run.last_lines(_LOG_LINES, attempt=shown["id"], host=host if host in hosts else None)
    log = "\n".join(line[:_LONGEST_LINE] for line in mask("\n".join(each.text for each in lines)).split("\n"))
    verdict = verdicts[shown["id"]]
    sections = {
        "The evidence in the log": "".join(_evidence(run, shown["id"], verdict, mask)) if verdict else "",
        "Findings": _findings(explanation, mask),
        "Attempts": _table(map(_attempt_row, attempts)),
        "Charts": "".join(_charts(run, mask)),
        "Events": _table((_date(e["time"]), e["kind"], e["message"]) for e in facts["events"][-_MAX_EVENTS:]),
        "Config": _table(
            (key, jsontext.dumps(value)[:200]) for key, value in list(config.items())[:_MAX_CONFIG_KEYS]
        ),
        f"End of the log of attempt {shown['number']}": log and f"<pre>{escape(log)}</pre>",
    }
    return "\n".join(
        [
            f"{_HEAD}<title>{escape(facts['name'])}</title>",
            f"<h1>{escape(facts['name'])}: {escape(facts['state'])}</h1>",
            f'<p>Run {escape(facts["id"])}: <a href="{url}">{url}</a></p>',
            _verdict(diagnosed) if diagnosed else "",
            *(f"<h2>{title}</h2>\n{body}" for title, body in sections.items() if body),
            "</html>\n",
        ]
    )


def _verdict(attempt: Mapping[str, Any]) -> str:
    verdict = attempt["verdict"]
    place = [f"{name} {verdict[name]}" for name in ("host", "rank", "step") if verdict[name] is not None]
    about = ", ".join([f"{verdict['category']} ({verdict['cause']})", f"attempt {attempt['number']}", *place])
    changes = "; ".join(verdict["changes"])
    evidence, retry = "\n".join(verdict["evidence"]), "may" if verdict["retry"] else "will not"
    return (
        f'<section class="verdict"><h2>{escape(verdict["summary"])}</h2><p>{escape(about)}</p>'
        + (evidence and f"<pre>{escape(evidence)}</pre>")
        + (f"<p>Changed since the last good run: {escape(changes)}</p>" if changes else "")
        + f"<p>{_prose(verdict['advice'])} A retry {retry} help.</p></section>"
    )


def _evidence(run: Run, attempt: str, verdict: Verdict, mask: Callable[[str], str]) -> Iterator[str]:
    places = list(filter(None, quoted_places(run, attempt, verdict)))
    for entries, quoted in excerpts_around(run, attempt, places, _CONTEXT_LINES):
        lines = mask("\n".join(entry.text for entry in entries)).split("\n")
        is_aligned = len(lines) == len(entries)  # masking a secret of several lines may join them
        shown = [
            f"<mark>{escape(line[:_LONGEST_EVIDENCE])}</mark>"
            if is_aligned and at in quoted
            else escape(line[:_LONGEST_LINE])
            for at, line in enumerate(lines)
        ]
        yield f"<p>On {escape(mask(entries[0].host))}, from {_date(entries[0].time)}:</p>"
        yield "<pre>{}</pre>".format("\n".join(shown))


def _prose(text: str) -> str:
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def _findings(explanation: Explanation, mask: Callable[[str], str]) -> str:
    if not (explanation.findings or explanation.source):
        return ""
    blocks = [f"<p>{escape(headline_of(explanation))}</p>"]
    for finding in explanation.findings:
        details = filter(None, [place_of(finding), *finding.evidence])
        items = "".join(f"<li>{escape(mask(line))}</li>" for line in details)
        text = f"<b>{escape(title_of(finding))}.</b> {_prose(mask(f'{finding.summary} {finding.advice}'))}"
        blocks.append(f'<section class="finding"><p>{text}</p>{items and f"<ul>{items}</ul>"}</section>')
    blocks += [_table([section.headings, *section.rows]) for section in step_sections(explanation)]
    return "\n".join([*blocks, *(f"<p>{escape(mask(note))}</p>" for note in notes_of(explanation))])


def _attempt_row(attempt: Mapping[str, Any]) -> Sequence[object]:
    took = describe_seconds((attempt["ended_at"] or time.time()) - attempt["started_at"])
    cause = attempt["verdict"]["cause"] if attempt["verdict"] else ""
    step = "" if attempt["step"] is None else f"step {attempt['step']}"
    return attempt["number"], attempt["state"], _date(attempt["started_at"]), took, step, cause


def _table(rows: Iterable[Sequence[object]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in row)}</tr>" for row in rows)
    return body and f"<table>{body}</table>"


def _charts(run: Run, mask: Callable[[str], str]) -> Iterator[str]:
    names = run.metric_names()
    losses = [name for name in names if "loss" in name.lower()][:2]
    for name in losses + [name for name in _CHARTED if name in names]:
        series = run.series(name)
        points = [point for point in zip(series.times, series.values, strict=True) if math.isfinite(point[1])]
        if len(points) > 1:
            show = functools.partial(_amount, name)
            low, high = (pick(value for _, value in points) for pick in (min, max))
            caption = f"{mask(name)}: {show(low)} to {show(high)}, last {show(series.values[-1])}"
            yield (
                f'<figure><svg width="{_WIDTH}" height="{_HEIGHT}" role="img"><polyline '
                f'points="{_polyline_points(points, low, high)}"/></svg>'
                f"<figcaption>{escape(caption)}</figcaption></figure>"
            )


def _amount(name: str, value: float) -> str:
    if name == "step_time":
        return describe_time(value)
    return (
        describe_bytes(value) if name.endswith("_bytes") and math.isfinite(value) else describe_number(value)
    )


def _polyline_points(points: Sequence[tuple[float, float]], low: float, high: float) -> str:
    """Returns SVG points for each pixel column's lowest and highest value, so that no spike is lost."""
    start, end = min(points)[0], max(points)[0]
    columns: dict[int, list[float]] = {}
    for at, value in points:
        y = _HEIGHT - 3 - (value / 2 - low / 2) / (high / 2 - low / 2 or 1) * (_HEIGHT - 6)
        extremes = columns.setdefault(round(_WIDTH * (at - start) / (end - start or 1)), [y, y])
        extremes[:] = max(extremes[0], y), min(extremes[1], y)
    return " ".join(f"{x},{y:.1f}" for x, pair in sorted(columns.items()) for y in pair)


def _date(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(at))
