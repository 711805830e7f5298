"""``mldiag profiles``: lists a run's profile sessions."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Sequence
from typing import Any

import click

from mldiag.analysis import profile_summaries
from mldiag.cli import options
from mldiag.cli.terminal import print_facts, print_json, print_lines, print_table
from mldiag.model.findings import describe_place
from mldiag.model.number_text import describe_time
from mldiag.model.schedule import Ranks
from mldiag.model.schedule_text import parse_ranks
from mldiag.model.trace_summary import TraceSummary, describe_shares, describe_steps
from mldiag.probe.safety import say
from mldiag.store.formats.trace_summaries import stacks_address
from mldiag.store.profiles import Part, Profile
from mldiag.store.run import Run

_OPERATIONS_SHOWN, _FUNCTIONS_SHOWN = 10, 3


@click.command()
@options.run
@click.option(
    "--ranks",
    "--rank",
    metavar="R",
    help="Print the summaries of these ranks: 3, 0-7 or all. By default, the lowest.",
)
@options.store
@options.as_json
def profiles(reference: str, ranks: str | None, store: str | None, as_json: bool) -> None:
    """List a run's profile sessions by time, each with its summary. With --json, every rank's is given."""
    chosen = None if ranks is None else parse_ranks(ranks)
    with options.opened_run(store, reference) as run:
        if as_json:
            print_json([profile_as_json(run, profile) for profile in run.profiles])
        elif run.profiles:
            for profile in run.profiles:
                print_profile(run, profile, chosen)
        else:
            say(f"run {run.id} has no profiles. Ask for one with --profile auto, or profile= on the task.")


def profile_as_json(run: Run, profile: Profile) -> dict[str, Any]:
    """Describes a session for ``--json``. Its ``summary`` is that of its lowest rank."""
    summaries = {(each.host, each.rank): dataclasses.asdict(each) for each in profile_summaries(run, profile)}
    parts = [
        {
            **dataclasses.asdict(part),
            "stacks": stacks_address(profile, part),
            "summary": None if part.rank is None else summaries.get((part.host, part.rank)),
        }
        for part in profile.parts
    ]
    return {**dataclasses.asdict(profile), "parts": parts, "summary": next(iter(summaries.values()), None)}


def print_profile(run: Run, profile: Profile, ranks: Ranks | None = None) -> None:
    """Prints a session, the summaries of ``ranks`` or else of its lowest, and a row for each of several."""
    summaries = profile_summaries(run, profile)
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
    print_facts(facts)
    for part in profile.parts:
        print_facts({"stacks": stacks_address(profile, part)})
    shown = summaries[:1] if ranks is None else [each for each in summaries if each.rank in ranks]
    for summary in shown:
        print_lines([] if summary is shown[0] else [""])
        _print_summary(summary)
    if summaries and not shown:
        print_facts({"summary": f"none of those ranks; it has {', '.join(str(s.rank) for s in summaries)}"})
    if len(profile.parts) > 1:
        _print_parts(profile.parts, summaries)
    if ranks is None and len(summaries) > 1:
        print_lines(
            ["", f"For the other ranks' summaries: mldiag profiles {shlex.quote(run.id)} --ranks all"]
        )
    print_lines([""])


def _print_summary(summary: TraceSummary) -> None:
    of = f"rank {summary.rank} on {summary.host}, {summary.device.upper()}"
    print_facts({"summary": f"{of}: {describe_steps(summary)}", "time": describe_shares(summary)})
    if time := summary.time:
        for spot in time.hotspots[:_FUNCTIONS_SHOWN]:
            share = spot.seconds / time.seconds
            print_facts({"function": f"{describe_place(spot.where)}: {spot.part} {share:.0%}"})
    steps = summary.steps or 1
    rows = [
        (
            op.name,
            op.kind,
            describe_time(op.self_time / steps),
            f"{op.share:.1%}",
            f"{round(op.count / steps, 2):.12g}",
        )
        for op in summary.operations[:_OPERATIONS_SHOWN]
    ]
    if rows:
        print_lines([""])
        figures = ("self time per step", "of a step", "calls per step")
        print_table(
            ("operation", "kind", *(figures if summary.steps else ("self time", "of the trace", "calls"))),
            rows,
        )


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
