"""``mldiag capture``: profiles a running job."""

from __future__ import annotations

import sys

import click

from mldiag.cli import options
from mldiag.cli.profiles import print_profile, profile_as_json
from mldiag.cli.terminal import print_json
from mldiag.model.errors import SettingError
from mldiag.model.profile_options import options_text
from mldiag.model.quantities import format_seconds, parse_seconds
from mldiag.model.requests import DEFAULT_TIMEOUT, MOST_STEPS
from mldiag.model.schedule import Length
from mldiag.model.schedule_text import parse_duration, parse_ranks
from mldiag.probe.safety import say
from mldiag.store.capture_client import ask_for_capture, follow_session
from mldiag.store.catalog import open_store


@click.command()
@options.run
@click.option("--duration", metavar="T", help="Profile for a time, such as 2s, and record stacks too.")
@click.option("--steps", type=click.IntRange(1, MOST_STEPS), metavar="N", help="Profile this many steps.")
@click.option(
    "--hosts", metavar="H,…", multiple=True, help="Hosts that `mldiag show` lists; by default, all."
)
@click.option("--ranks", metavar="R", default="all", help="A list of ranks; by default, all on those hosts.")
@click.option("--profile-options", metavar="O", help="Profiler options, such as python,shapes,memory.")
@click.option(
    "--timeout",
    metavar="T",
    default=format_seconds(DEFAULT_TIMEOUT),
    help="Give up if the capture has not begun in this time.",
    show_default=True,
)
@click.option("--wait", is_flag=True, help="Wait for the session to end, and exit 1 unless it is done.")
@options.store
@options.as_json
def capture(
    reference: str,
    duration: str | None,
    steps: int | None,
    hosts: tuple[str, ...],
    ranks: str,
    profile_options: str | None,
    timeout: str,
    wait: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Profile a running job now: mldiag capture latest --duration 2s --wait"""
    if (duration is None) == (steps is None):
        raise click.UsageError("Give either --duration, such as 2s, or --steps, such as 5.")
    length = Length(steps, None if duration is None else parse_duration(duration))
    parse_ranks(ranks)
    try:
        seconds = parse_seconds(timeout)
    except SettingError as error:
        raise SettingError(f"--timeout: {error}") from None
    chosen = options_text(profile_options)
    run = open_store(store or None).run(reference)
    known = {host.name for host in run.hosts}  # A host's name may contain a comma.
    names = [n for text in hosts for n in ([text] if text in known else map(str.strip, text.split(","))) if n]
    if hosts and not names:
        raise click.UsageError("--hosts is empty. Name a host, or leave the option out.")
    session = ask_for_capture(
        run, length, [] if names == ["all"] and "all" not in known else names, ranks, chosen, seconds
    )
    shown = None
    for latest in follow_session(run, session):
        run, profile = latest
        if not wait:
            break
        if profile.state != shown:
            shown = profile.state
            say(f"profile {session}: {shown}")
    if as_json:
        print_json(profile_as_json(run, profile))
    else:
        print_profile(run, profile)
    sys.exit(wait and profile.state != "done")
