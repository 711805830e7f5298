"""``mldiag logs``: prints or follows a run's log."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlencode

import click

from mldiag.cli import options
from mldiag.cli.log_options import filter_flags, filter_of
from mldiag.cli.terminal import print_json, print_lines
from mldiag.logs import Entry, Explorer, Filter
from mldiag.logs.entries import as_lines
from mldiag.logs.other_attempts import search_attempts
from mldiag.model import jsontext
from mldiag.model.errors import StoreError
from mldiag.model.links import run_links, url_segment
from mldiag.probe.safety import say
from mldiag.settings import load_settings
from mldiag.store.catalog import read_run
from mldiag.store.run import Run

_PLAIN_KEYS = ("time", "host", "stream", "text")


@click.command()
@options.run
@click.option("--tail", type=click.IntRange(min=1), metavar="N", help="Only the last N lines.")
@click.option(
    "-f", "--follow", is_flag=True, help="Follow until the attempt ends; with --json, as JSON Lines."
)
@filter_flags
@options.attempt
@options.store
@options.as_json
def logs(
    reference: str,
    tail: int | None,
    follow: bool,
    attempt: str | None,
    store: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Print a run's output, metrics or events; by default, the output of its last attempt."""

    wanted = filter_of(flags)
    plain = wanted == Filter(host=wanted.host)

    def as_data(entry: Entry) -> dict[str, Any]:
        return {key: getattr(entry, key) for key in (_PLAIN_KEYS if plain else entry._fields)}

    def show(entries: Iterable[Entry], of: Run) -> None:
        if as_json and follow:
            print_lines(jsontext.dumps(as_data(entry)) for entry in entries)
        elif as_json:
            print_json([as_data(entry) for entry in entries], indent=None)
        else:
            print_lines(as_lines(entries, several_hosts(of)))

    def several_hosts(of: Run) -> bool:
        return wanted.host is None and len(of.attempt(attempt).hosts) > 1

    with options.opened_run(store, reference) as run:
        if follow:
            attempt = run.attempt(attempt).id  # It stays with this attempt if a retry starts.
            with contextlib.suppress(KeyboardInterrupt):
                for entries, current in _follow(run, attempt, wanted, tail):
                    show(entries, current)
        elif plain:  # Plain output needs no steps or severities, and is quicker to read without them.
            found = run.logs(attempt=attempt, host=wanted.host)
            lines = run.last_lines(tail, attempt=attempt, host=wanted.host) if tail else found
            several = several_hosts(run)
            if as_json:
                print_json([line._asdict() for line in lines], indent=None)
            else:
                print_lines(f"[{line.host}] {line.text}" if several else line.text for line in lines)
        else:
            explorer = Explorer(run, attempt, wanted)
            show(_last_entries(explorer, tail)[0] if tail else explorer.entries(), run)
            if wanted.is_a_search:
                say(*_about_other_attempts(run, attempt, wanted))


def _about_other_attempts(run: Run, attempt: str | None, wanted: Filter) -> Iterator[str]:
    others = [(run, each) for each in run.attempts if each is not run.attempt(attempt)]
    results = sorted(search_attempts(others, wanted), key=lambda each: each.attempt.number)
    for other, _, host in (each for each in results if each.matches):
        query = {**dataclasses.asdict(wanted), "host": host, "attempt": url_segment(other.id)}
        given = {name: value for name, value in query.items() if value not in (None, "", ())}
        page = run_links(load_settings().console_url, run.id).diagnostics
        flags = f"--attempt {other.number}" + (" without --host" if host != wanted.host else "")
        link = f"{page}/logs?{urlencode(given, doseq=True, errors='replace')}"
        yield f"attempt {other.number} has matching entries. Use {flags}, or open {link}"
    if unsure := [str(each.attempt.number) for each in results if each.matches is None]:
        yield f"these attempts were not searched in full: {', '.join(unsure)}. Use --attempt to search one."


def _last_entries(explorer: Explorer, count: int) -> tuple[list[Entry], str]:
    """Returns the last ``count`` entries, and the cursor after them."""
    page = explorer.page("end", backward=True, limit=count)
    entries, after = page.entries, page.after
    while page.more and len(entries) < count:
        page = explorer.page(page.before, backward=True, limit=count - len(entries))
        entries = page.entries + entries
    return entries, after


def _follow(run: Run, attempt: str, wanted: Filter, tail: int | None) -> Iterator[tuple[list[Entry], Run]]:
    cursor, problems, failing = "start", run.problems, False
    explorer: Explorer | None = Explorer(run, attempt, wanted)
    if explorer and tail:
        entries, cursor = _last_entries(explorer, tail)
        yield entries, run
    while True:
        try:
            if explorer is None:
                run = read_run(run.source.files, run.id) or run
                explorer = Explorer(run, attempt, wanted)
            page = explorer.page(cursor, limit=5000)
        except StoreError as error:
            if not failing:
                say(f"warning: {error}. Trying again.")
            failing = True
        else:
            cursor, failing = page.after, False
            yield page.entries, run
            if page.more:
                continue
            problems.extend(each for each in explorer.problems if each not in problems)
            if all(host.state != "running" for host in run.attempt(attempt).hosts):
                return
        explorer = None
        time.sleep(0.5 if run.source.files.is_local else 10)
