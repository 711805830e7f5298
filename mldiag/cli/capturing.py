"""``mldiag capture``."""

from __future__ import annotations

import sys

import click

from mldiag.cli import options
from mldiag.cli.reading import print_profile, profile_as_json
from mldiag.model import jsontext
from mldiag.model.errors import SettingError
from mldiag.model.options import options_text
from mldiag.model.quantities import format_seconds, parse_seconds
from mldiag.model.requests import DEFAULT_TIMEOUT, MOST_STEPS
from mldiag.model.schedule import Length
from mldiag.model.schedule_text import parse_duration, parse_ranks
from mldiag.probe.safety import say


@click.command()
@options.run
@click.option("--duration", metavar="T", help="For so long, such as 2s. It needs no steps, and adds stacks.")
@click.option("--steps", type=click.IntRange(1, MOST_STEPS), metavar="N", help="For so many steps.")
@click.option("--hosts", metavar="H,…", multiple=True, help="Out of those in `mldiag show`; by default, all.")
@click.option("--ranks", metavar="R", default="all", help="A list; by default, all on those hosts.")
@click.option("--profile-options", metavar="O", help="Such as python,shapes,memory.")
@click.option(
    "--timeout",
    metavar="T",
    default=format_seconds(DEFAULT_TIMEOUT),
    help="Expire unless begun by then.",
    show_default=True,
)
@click.option("--wait", is_flag=True, help="Until the session has ended. Exits 1 unless it is done.")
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
    from mldiag.store.capture_client import ask_for_capture, follow_session
    from mldiag.store.catalog import open_store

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
    known = {host.name for host in run.hosts}  # a name may itself hold a comma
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
        click.echo(jsontext.dumps(profile_as_json(run, profile), 2))
    else:
        print_profile(run, profile)
    sys.exit(wait and profile.state != "done")
