"""``mldiag gc``: compacts and deletes runs."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections.abc import Callable
from typing import TypeVar

import click

from mldiag.cli import options
from mldiag.cli.terminal import print_json, print_lines
from mldiag.model.errors import SettingError
from mldiag.model.quantities import describe_bytes, parse_bytes, parse_seconds
from mldiag.probe.safety import say
from mldiag.settings import load_settings
from mldiag.store.backends.drivers import check_driver
from mldiag.store.maintenance.retention import Retention, collect

Amount = TypeVar("Amount")


@click.command()
@click.option("--older-than", metavar="30d", help="Delete the runs that ended longer ago than this.")
@click.option("--max-size", metavar="500GB", help="Delete the oldest runs until the rest fit in this size.")
@click.option("--dry-run", is_flag=True, help="Print what would be done, and change nothing.")
@options.store
@options.as_json
def gc(older_than: str | None, max_size: str | None, dry_run: bool, store: str | None, as_json: bool) -> None:
    """Compact finished runs, and remove old ones and those deleted a week ago.

    Running runs and pinned baselines stay.
    """
    retention = Retention(
        _parse_amount(older_than, parse_seconds, "30d"), _parse_amount(max_size, parse_bytes, "500GB")
    )
    settings = load_settings({"store": store})
    check_driver(settings.store)
    done = collect(settings.store, settings.home_store, retention, dry_run)
    if as_json:
        print_json(dataclasses.asdict(done))
    else:
        deleted, compacted = ("would delete", "would compact") if dry_run else ("deleted", "compacted")
        for verb, entries in ((deleted, done.deleted), ("spared", done.spared)):
            print_lines(f"{verb} {e.id} {e.name} ({describe_bytes(e.size)}, {e.reason})" for e in entries)
        sizes = f"{describe_bytes(done.size_before)} before, {describe_bytes(done.size_after)} after"
        fewer = f"{compacted} {done.runs_compacted} into {done.files_saved:,} fewer files"
        print_lines([f"runs: {deleted} {len(done.deleted)} ({sizes}); {fewer}"])
    if retention.max_size is not None and done.size_after > retention.max_size:
        say("warning: the runs that are left take more than --max-size")
    if done.problems:
        say(*(f"warning: {problem}" for problem in done.problems))
        sys.exit(1)


def _parse_amount(text: str | None, parse: Callable[[object], Amount], example: str) -> Amount | None:
    """Parses an age or a size. It needs a unit: a bare 30 as seconds or bytes would delete everything."""
    if text is None:
        return None
    if text.strip()[-1:].isalpha():
        with contextlib.suppress(SettingError):
            return parse(text)
    raise SettingError(f"Write the amount with its unit, such as {example}, not {text!r}.")
