"""``mldiag diagnose`` and ``mldiag bundle``."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mldiag.cli import options, terminal
from mldiag.cli.exporting import write_file
from mldiag.cli.reading import opened_run, print_json
from mldiag.model.errors import SettingError
from mldiag.probe.safety import say
from mldiag.settings import load_settings

if TYPE_CHECKING:
    from mldiag.analysis.diagnosis.rules import RuleBook
    from mldiag.model.causes import Verdict

_MOST_STATUS_BYTES = 10_000_000
_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


@click.command()
@click.argument("reference", metavar="[RUN]", required=False)
@click.option(
    "--log", "logs", metavar="FILE", multiple=True, type=_FILE, help="A log, or - for standard input."
)
@click.option("--exit-code", metavar="N", type=int, help="How the log's job exited.")
@click.option("--status", metavar="FILE", type=_FILE, help="A pod's or cloud job's status, as more evidence.")
@click.option("--rules", metavar="FILE", multiple=True, help="Your own rules, besides failure_rules.")
@options.attempt
@options.store
@options.as_json
def diagnose(
    reference: str | None,
    logs: tuple[str, ...],
    exit_code: int | None,
    status: str | None,
    rules: tuple[str, ...],
    attempt: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Say why a run, or the job that wrote a log, failed."""
    from mldiag.analysis.diagnosis.rules import load_rules
    from mldiag.analysis.diagnosis.stored import attempt_verdict

    if reference is not None and (logs or exit_code is not None):
        raise click.UsageError("Name a run, or give --log and --exit-code, but not both.")
    if reference is None and (attempt or not (logs or status or not sys.stdin.isatty())):
        raise click.UsageError("Name a run, such as `latest`, or a log with --log FILE.")
    own = [*rules, *load_settings({"store": store}).failure_rules]
    if reference is None:
        verdict = _of_logs([*logs, *filter(None, [status])] or ["-"], exit_code, load_rules(own), bool(logs))
        return _print(verdict, as_json)
    with opened_run(store, reference) as run:
        chosen = run.attempt(attempt)
        found = attempt_verdict(run, chosen, load_rules(own) if own else None, _status_text(status))
        if found:
            return _print(found, as_json)
        told = f"Attempt {chosen.number} of run {run.id} has not failed: its state is {chosen.state}."
        if any(each.state == "failed" for each in run.attempts) and attempt is None:
            told += " An earlier one has; choose it with --attempt."
        nothing: dict[str, object] = {
            **dict.fromkeys(("cause", "category", "host", "rank", "step", "rule", "last_good")),
            "memory": {},
            "changes": [],
            "evidence": [],
            "advice": "",
            "retry": False,
        }
        return print_json({**nothing, "summary": told}) if as_json else terminal.print_lines([told])


def _of_logs(paths: Sequence[str], exit_code: int | None, rules: RuleBook, named: bool) -> Verdict:
    from mldiag.analysis.diagnosis.facts import Facts
    from mldiag.analysis.diagnosis.log_filter import LogFilter
    from mldiag.analysis.diagnosis.verdicts import diagnose as judge
    from mldiag.model.secrets import Masker

    blocks: list[bytes | None] = []
    for path in paths:
        sieve = LogFilter(lambda: rules)
        for piece in _pieces(path):
            sieve.add(piece)
        heading = [os.fsencode(f"==> {path[-250:]} <==")] if len(paths) > 1 else []
        blocks += [*heading, *sieve.excerpt()]
    if not (named or any(blocks) or exit_code is not None):
        raise click.UsageError("Name a run, such as `latest`, or a log with --log FILE.")
    masker = Masker()
    masker.learn_environment(os.environ)
    return judge(blocks, Facts(exit_code), rules, masker)


def _pieces(path: str) -> Iterator[bytes]:
    from mldiag.analysis.diagnosis.files import pieces_of

    try:
        with click.open_file(path, "rb") as file:
            yield from pieces_of(file, lambda text: say(f"warning: {text}"))
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from None


def _status_text(path: str | None) -> bytes:
    text = bytearray()
    for piece in _pieces(path) if path else ():
        text += piece
        if len(text) > _MOST_STATUS_BYTES:
            raise SettingError(f"{path} has more than {_MOST_STATUS_BYTES:,} bytes. Give a log with --log.")
    return bytes(text)


def _print(verdict: Verdict, as_json: bool) -> None:
    if as_json:
        print_json(verdict.as_json())
    else:
        terminal.print_verdict(verdict)


@click.command()
@options.run
@click.option("-o", "--output", metavar="FILE.zip", help="By default, mldiag-RUN.zip; - for standard output.")
@click.option("--traces", is_flag=True, help="Add the profilers' traces, which are large.")
@click.option("--list", "only_list", is_flag=True, help="Only list what it would hold.")
@options.store
@options.as_json
def bundle(
    reference: str, output: str | None, traces: bool, only_list: bool, store: str | None, as_json: bool
) -> None:
    """Pack a run into one zip for whoever helps you. It reads offline."""
    from mldiag.export.bundle import Bundle

    if output == "-" and (as_json or sys.stdout.isatty()):
        raise click.UsageError("A zip is neither text nor JSON. Name a file with -o.")
    with opened_run(store, reference) as run:
        packed = Bundle([run], load_settings({"store": store}).console_url, traces)
        target = None if output == "-" else Path(output or packed.file_name)
        listed = packed.contents()
        if not as_json:
            (terminal.print_lines if only_list else lambda lines: say(*lines))(listed)
        if not only_list:
            write_file(packed.zipped(), target)
            say(f"wrote {target or 'the bundle'}")
        if as_json:
            files = [{"name": part.name, "holds": part.holds} for part in packed.parts]
            print_json({"path": None if only_list else str(target), "files": files})


COMMANDS = (diagnose, bundle)
