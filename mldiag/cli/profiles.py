"""``mldiag profiles``: lists a run's profile sessions."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import click

from mldiag.analysis import profile_summaries
from mldiag.cli import options
from mldiag.cli.terminal import print_facts, print_json, print_lines, print_table
from mldiag.model.findings import describe_place
from mldiag.model.trace_summary import TraceSummary, describe_shares, describe_steps, describe_time
from mldiag.probe.safety import say
from mldiag.store.formats.trace_summaries import stacks_address
from mldiag.store.profiles import Part, Profile
from mldiag.store.run import Run

_OPERATIONS_SHOWN, _FUNCTIONS_SHOWN = 10, 3


@click.command()
@options.run
@options.store
@options.as_json
def profiles(reference: str, store: str | None, as_json: bool) -> None:
    """List a run's profile sessions, each with its summary."""
    with options.opened_run(store, reference) as run:
        if as_json:
            print_json([profile_as_json(run, profile) for profile in run.profiles])
        elif run.profiles:
            for profile in run.profiles:
                print_profile(run, profile)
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


def print_profile(run: Run, profile: Profile) -> None:
    """Prints a session, the summary of its lowest rank, and a row for each rank if it has several."""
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
    if summaries:
        _print_summary(summaries[0])
    if len(profile.parts) > 1:
        _print_parts(profile.parts, summaries)
    print_lines([""])


def _print_summary(summary: TraceSummary) -> None:
    of = f"rank {summary.rank} on {summary.host}, {summary.device.upper()}"
    print_facts({"summary": f"{of}: {describe_steps(summary)}", "time": describe_shares(summary)})
    if time := summary.time:
        for spot in time.hotspots[:_FUNCTIONS_SHOWN]:
            share = spot.seconds / time.seconds
            print_facts({"function": f"{describe_place(spot.where)}: {spot.part} {share:.0%}"})
    rows = [
        (each.name, each.kind, describe_time(each.self_time), f"{each.share:.1%}", each.count)
        for each in summary.operations[:_OPERATIONS_SHOWN]
    ]
    if rows:
        print_lines([""])
        print_table(
            ("operation", "kind", "self time", "of a step" if summary.steps else "share", "count"), rows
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
