"""Output for people. Users' text is never read as markup or as terminal control."""

from __future__ import annotations

import math
import re
import shlex
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from mldiag.model import jsontext
from mldiag.model.names import STEP_TIME, is_held_out, is_loss
from mldiag.model.states import Outcome, describe_outcome
from mldiag.model.trace_summary import TraceSummary, describe_shares, describe_steps, describe_time

if TYPE_CHECKING:
    from mldiag.model.causes import Verdict
    from mldiag.store.attempts import Attempt
    from mldiag.store.profiles import Part, Profile
    from mldiag.store.read.last import LastValues
    from mldiag.store.run import Run

_COLOURS = {"running": "cyan", "succeeded": "green", "done": "green", "failed": "red", "lost": "red"}
_OPERATIONS_SHOWN = 10
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(visible(line) + "\n" for line in lines)
    sys.stdout.flush()


def print_verdict(verdict: Verdict) -> None:
    _print_facts({"cause": f"{verdict.cause} ({verdict.category})", "summary": verdict.summary})
    _print_facts({"where": verdict.place})
    print_lines(f"{'' if at else 'evidence':<12}{line}" for at, line in enumerate(verdict.evidence))
    _print_facts(
        {"changed": verdict.about_changes, "advice": verdict.advice, "retry": verdict.about_retrying}
    )


def print_points(points: Sequence[dict[str, Any]]) -> None:
    """Tab-separated: a table of a million rows would take minutes to lay out."""
    print_lines(["\t".join(points[0] if points else ("step", "time", "value"))])
    print_lines("\t".join(map(str, {**point, "time": _date(point["time"])}.values())) for point in points)


def print_runs(runs: Sequence[Run]) -> None:
    columns: dict[str, Sequence[object]] = {
        "id": [run.id for run in runs],
        "name": [run.name for run in runs],
        "state": [run.state for run in runs],
        "started": [_date(run.started_at) for run in runs],
        "took": [_duration(run.attempts[-1]) for run in runs],
        "step": [f"{run.step}*" if run.step_note and run.step is not None else run.step for run in runs],
    }
    optional = {
        "step time": [_step_time(run) for run in runs],
        "last": [_headline(run) for run in runs],
        "parent": [run.parent for run in runs],
    }
    columns |= {heading: cells for heading, cells in optional.items() if any(cells)}
    print_table(list(columns), list(zip(*columns.values(), strict=True)))
    print_lines(f"* {run.id}: {run.step_note}" for run in runs if run.step_note)


def _step_time(run: Run) -> str | None:
    return _shown(STEP_TIME, run.last_metrics[STEP_TIME]) if STEP_TIME in run.last_metrics else None


def _headline(run: Run) -> str | None:
    """Its training loss, or failing that another loss or its first metric."""
    names = [name for name in run.last_metrics if name != STEP_TIME]
    name = min(names, key=lambda name: (name != "loss", not is_loss(name), is_held_out(name)), default=None)
    if name is None:
        return None
    at = f" at step {run.last_steps[name]}" if name in run.last_steps else ""
    return f"{name} {_shown(name, run.last_metrics[name])}{at}"


def _shown(name: str, value: float) -> str:
    return describe_time(value) if name == STEP_TIME and 0 <= value < math.inf else f"{value:.6g}"


def _last_rows(last: LastValues, names: Iterable[str]) -> list[tuple[str, str | None, int | None]]:
    rows: list[tuple[str, str | None, int | None]] = []
    for name in names:
        shown = _shown(name, last.values[name]) if name in last.values else None
        if name == STEP_TIME and last.step_timing:
            rows.append((name, f"{shown} (steady, {last.step_timing}-timed)", None))
        else:
            rows.append((name, shown, last.steps.get(name)))
    return rows


def print_metrics(names: Sequence[str], last: LastValues) -> None:
    print_table(("metric", "last", "at step"), _last_rows(last, names))


def print_profiles(profiles: Sequence[Profile], summaries: Sequence[TraceSummary] = ()) -> None:
    """``summaries`` go with a single profile, and are those of its ranks."""
    from mldiag.store.formats.trace_summaries import stacks_address

    for profile in profiles:
        facts = {
            "profile": profile.id,
            "state": _capture_state(profile),
            "reason": profile.reason,
            "steps": _steps(profile),
            "trigger": profile.trigger,
            "attempt": profile.attempt,
            "hosts": ", ".join(profile.hosts),
            "path": profile.path,
        }
        _print_facts(facts)
        for part in profile.parts:
            _print_facts({"stacks": stacks_address(profile, part)})
        if summaries:
            _print_summary(summaries[0])
        if len(profile.parts) > 1:
            _print_parts(profile.parts, summaries)
        print_lines([""])


def _print_summary(summary: TraceSummary) -> None:
    of = f"rank {summary.rank} on {summary.host}, {summary.device.upper()}"
    _print_facts({"summary": f"{of}: {describe_steps(summary)}", "time": describe_shares(summary)})
    rows = [
        (each.name, each.kind, describe_time(each.self_time), f"{each.share:.1%}", each.count)
        for each in summary.operations[:_OPERATIONS_SHOWN]
    ]
    if rows:
        print_lines([""])
        print_table(("operation", "kind", "self time", "share", "count"), rows)


def _print_parts(parts: Sequence[Part], summaries: Sequence[TraceSummary]) -> None:
    figures: dict[tuple[str, int | None], tuple[str, str]] = {
        (each.host, each.rank): (
            describe_time(each.step_time) if each.step_time else "",
            describe_shares(each),
        )
        for each in summaries
    }
    rows = [
        (p.host, p.rank, _capture_state(p), _steps(p), *figures.get((p.host, p.rank), ("", "")), p.reason)
        for p in parts
    ]
    print_lines([""])
    print_table(("host", "rank", "state", "steps", "step time", "time", "reason"), rows)


def _capture_state(of: Profile | Part) -> str:
    return of.state + (", cut off" if of.cut_off else "")


def _steps(of: Profile | Part) -> str | None:
    if of.first_step is None:
        return None
    return f"from {of.first_step}" if of.last_step is None else f"{of.first_step}-{of.last_step}"


def print_run(run: Run) -> None:
    from mldiag.store.run import read_children

    found, last = run.environment, run.attempts[-1]
    git, task = found.get("git"), run.task
    _print_facts(
        {
            "run": run.id,
            "name": run.name,
            "state": _ending(last),
            "task": task and f"{task.orchestrator}: {task.pipeline} / {task.pipeline_run} / {task.task}",
            "parent": run.parent,
            "step": run.step,
            "note": run.step_note,
            "command": shlex.join(found.get("command", ())),
            "python": (found.get("python") or {}).get("version"),
            "packages": f"{len(found['packages'])} (listed with --json)" if found.get("packages") else None,
            "git": git and git["commit"] + (" with changes" if git["dirty"] else ""),
            "image": found.get("image"),
            "flags": " ".join(f"{name}={value}" for name, value in found.get("flags", {}).items()),
            "devices": ", ".join(device.get("name", device["kind"]) for device in found.get("devices", ())),
            "hosts": ", ".join(host.name for host in run.hosts),
            "tensorboard": run.tensorboard_dir,
        }
    )
    values = run.last_values()
    children = [
        (id, *((child.name, child.state, child.step, _headline(child)) if child else ("", "deleted")))
        for id, child in read_children(run).items()
    ]
    attempts = [(a.number, a.id, _ending(a), _date(a.started_at), _duration(a)) for a in run.attempts]
    sections: list[tuple[Sequence[str], Sequence[Sequence[object]]]] = [
        (
            ("config", ""),
            [(k, v if isinstance(v, str) else jsontext.dumps(v)) for k, v in run.config.items()],
        ),
        (("metric", "last", "at step"), _last_rows(values, values.values)),
        (("child", "name", "state", "step", "last"), [(*row, "", "")[:5] for row in children]),
        (("attempt", "id", "state", "started", "took"), attempts),
        (("profile", "state", "reason"), [(p.id, p.state, p.reason) for p in run.profiles]),
        (("event", "time", ""), [(e["kind"], _date(e["time"]), e["message"]) for e in run.events]),
    ]
    for headings, rows in sections:
        if rows:
            print_lines([""])
            print_table(headings, rows)


def _print_facts(facts: dict[str, Any]) -> None:
    """Plain lines, so that a long path can be copied in one piece."""
    print_lines(f"{name:<12}{value}" for name, value in facts.items() if value not in (None, ""))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading in ("id", "child"))
    for row in rows:
        cells = [visible("" if cell is None else str(cell)) for cell in row]
        colours = [
            _COLOURS.get(c.partition(" ")[0], "") if h == "state" else ""
            for h, c in zip(headings, cells, strict=True)
        ]
        table.add_row(*map(Text, cells, colours))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def visible(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _ending(attempt: Attempt) -> str:
    return describe_outcome(Outcome(attempt.state, attempt.exit_code, attempt.signal, attempt.error))


def _date(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def _duration(attempt: Attempt) -> str:
    minutes, seconds = divmod(round((attempt.ended_at or time.time()) - attempt.started_at), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"
