"""The commands that read a store."""

from __future__ import annotations

import contextlib
import dataclasses
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from mldiag.cli import options, terminal
from mldiag.model import jsontext
from mldiag.model.states import INCOMPLETE
from mldiag.probe.safety import say

if TYPE_CHECKING:
    from mldiag.store.profiles import Profile
    from mldiag.store.run import Run
    from mldiag.store.series import Series


@contextlib.contextmanager
def opened_run(store: str | None, reference: str) -> Iterator[Run]:
    from mldiag.store.catalog import open_store

    run = open_store(store or None).run(reference)
    try:
        yield run
    finally:
        say(*(f"warning: {problem}" for problem in run.problems))
        say(*(f"warning: {event['message']}" for event in run.events if event["kind"] == INCOMPLETE))


def print_json(data: Any, indent: int | None = 2) -> None:
    click.echo(jsontext.dumps(data, indent))


@click.command()
@click.option("--limit", type=click.IntRange(min=1), help="Only so many.")
@options.store
@options.as_json
def runs(limit: int | None, store: str | None, as_json: bool) -> None:
    """List runs, the most recently started first."""
    from mldiag.store.catalog import open_store
    from mldiag.store.run import overview

    opened = open_store(store or None)
    found = opened.runs()[:limit]
    if as_json:
        print_json([overview(run) for run in found])
    elif found:
        terminal.print_runs(found)
    else:
        say(f"{opened.location} has no runs yet. Start one with `mldiag run -- python train.py`.")
    say(*(f"warning: {problem}" for problem in opened.problems))


@click.command()
@options.run
@options.store
@options.as_json
def show(reference: str, store: str | None, as_json: bool) -> None:
    """Show a run's state, config, attempts, events and verdict."""
    from mldiag.analysis.diagnosis.stored import attempt_verdict
    from mldiag.store.run import details

    with opened_run(store, reference) as run:
        verdict = attempt_verdict(run, run.attempt())
        if as_json:
            print_json({**details(run), "verdict": verdict and verdict.as_json()})
            return
        terminal.print_run(run)
        if verdict:
            terminal.print_lines([""])
            terminal.print_verdict(verdict)


@click.command()
@options.run
@click.argument("name", required=False)
@click.option("--rank", type=click.IntRange(min=0), help="By default, the lowest that recorded it.")
@options.host
@options.attempt
@click.option("--replaced", is_flag=True, help="The points that a retry or a rollback has replaced.")
@options.store
@options.as_json
def metrics(
    reference: str,
    name: str | None,
    rank: int | None,
    host: str | None,
    attempt: str | None,
    replaced: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """List a run's metrics, or print the points of one."""
    from mldiag.logs import PREFIX, LogMetrics, home_store_of

    if replaced and name is None:
        raise click.UsageError("--replaced needs a metric's name: mldiag metrics RUN loss --replaced")
    with opened_run(store, reference) as run:
        if name is None:
            of_logs = LogMetrics(home_store_of(run))
            names = list(dict.fromkeys([*run.metric_names(attempt), *of_logs.names([run])]))
            if as_json:
                print_json(names)
            elif sys.stdout.isatty():
                terminal.print_metrics(names, run.last_values(attempt))
            else:  # for a shell's loop
                terminal.print_lines(names)
            say(*filter(None, [run.step_note]))
            return
        # Finding the saved filters asks another store, which a recorded metric need not wait for.
        saved = LogMetrics(home_store_of(run)) if name.startswith(PREFIX) else None
        if saved and name in saved.names([run]) and name not in run.metric_names():
            if rank is not None or host is not None:
                raise click.UsageError(f"{name} is taken from the log, and its filter chooses rank and host.")
            series = saved.series([run], name, attempt and run.attempt(attempt).id)
        else:
            series = run.series(name, rank=rank, host=host, attempt=attempt)
        points = _points(series.replaced if replaced else series)
        if as_json:
            print_json(points, indent=None)
        else:
            terminal.print_points(points)
        notes = [run.step_note]
        if series.positions != series.steps and not (as_json or replaced):
            notes.append("the steps start again, so `position` lays each pass after the one before.")
        if (count := len(series.replaced)) and not replaced:
            chosen = {"--rank": rank, "--host": host, "--attempt": attempt, "--store": store or None}
            flags = [str(word) for pair in chosen.items() if pair[1] is not None for word in pair]
            command = shlex.join(["mldiag", "metrics", run.id, name, *flags, "--replaced"])
            steps = f"steps {min(series.replaced.steps)} to {max(series.replaced.steps)}"
            notes.append(
                f"a retry or a rollback has replaced {count:,} more point{'s' * (count > 1)}, at {steps}. "
                f"`{terminal.visible(command)}` prints them."
            )
        say(*filter(None, notes))


def _points(series: Series) -> list[dict[str, Any]]:
    points: list[dict[str, Any]] = [
        {"step": step, "time": time, "value": value}
        for step, time, value in zip(series.steps, series.times, series.values, strict=True)
    ]
    positions = series.positions if series.positions != series.steps else None
    for key, marks in (("timing", series.timing), ("profiled", series.profiled), ("position", positions)):
        for point, mark in zip(points, marks or (), strict=False):
            point[key] = mark
    return points


@click.command()
@options.run
@options.store
@options.as_json
def profiles(reference: str, store: str | None, as_json: bool) -> None:
    """List a run's profile sessions, each with its summary."""
    with opened_run(store, reference) as run:
        if as_json:
            print_json([profile_as_json(run, profile) for profile in run.profiles])
        elif run.profiles:
            for profile in run.profiles:
                print_profile(run, profile)
        else:
            say(f"run {run.id} has no profiles. Ask for one with --profile 100-110, or profile= on the task.")


def print_profile(run: Run, profile: Profile) -> None:
    from mldiag.analysis import profile_summaries

    terminal.print_profiles([profile], profile_summaries(run, profile))


def profile_as_json(run: Run, profile: Profile) -> dict[str, Any]:
    """The session's summary is that of its lowest rank."""
    from mldiag.analysis import profile_summaries
    from mldiag.store.formats.trace_summaries import stacks_address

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


COMMANDS = (runs, show, metrics, profiles)
