"""``mldiag diagnose``: says why a job failed."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence

import click

from mldiag.analysis.diagnosis.facts import Facts
from mldiag.analysis.diagnosis.files import pieces_of
from mldiag.analysis.diagnosis.log_filter import LogFilter
from mldiag.analysis.diagnosis.rules import RuleBook, load_rules
from mldiag.analysis.diagnosis.stored import attempt_verdict
from mldiag.analysis.diagnosis.verdicts import diagnose as make_verdict
from mldiag.cli import options
from mldiag.cli.terminal import print_json, print_result, print_verdict
from mldiag.model.causes import Verdict
from mldiag.model.errors import SettingError
from mldiag.model.secrets import Masker
from mldiag.probe.safety import say
from mldiag.settings import load_settings

_MAX_STATUS_BYTES = 10_000_000
_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


@click.command()
@click.argument("reference", metavar="[RUN]", required=False)
@click.option(
    "--log", "logs", metavar="FILE", multiple=True, type=_FILE, help="A log, or - for standard input."
)
@click.option("--exit-code", metavar="N", type=int, help="The exit code of the job that wrote the log.")
@click.option("--status", metavar="FILE", type=_FILE, help="A pod's or cloud job's status, as more evidence.")
@click.option(
    "--rules", metavar="FILE", multiple=True, help="A rule file to use besides the setting failure_rules."
)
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
    if reference is not None and (logs or exit_code is not None):
        raise click.UsageError("Name a run, or give --log and --exit-code, but not both.")
    if reference is None and (attempt or not (logs or status or not sys.stdin.isatty())):
        raise click.UsageError("Name a run, such as `latest`, or a log with --log FILE.")
    rule_files = [*rules, *load_settings({"store": store}).failure_rules]
    if reference is None:
        verdict = _diagnose_logs(
            [*logs, *filter(None, [status])] or ["-"], exit_code, load_rules(rule_files), bool(logs)
        )
        return _print(verdict, as_json)
    with options.opened_run(store, reference) as run:
        chosen = run.attempt(attempt)
        found = attempt_verdict(
            run, chosen, load_rules(rule_files) if rule_files else None, _status_text(status)
        )
        if found:
            return _print(found, as_json)
        message = f"Attempt {chosen.number} of run {run.id} has not failed: its state is {chosen.state}."
        if any(each.state == "failed" for each in run.attempts) and attempt is None:
            message += " An earlier one has; choose it with --attempt."
        empty: dict[str, object] = {
            **dict.fromkeys(("cause", "category", "host", "rank", "step", "rule", "last_good")),
            "memory": {},
            "changes": [],
            "evidence": [],
            "advice": "",
            "retry": False,
        }
        return print_result(as_json, {**empty, "summary": message}, [message])


def _diagnose_logs(paths: Sequence[str], exit_code: int | None, rules: RuleBook, named: bool) -> Verdict:
    blocks: list[bytes | None] = []
    for path in paths:
        log_filter = LogFilter(lambda: rules)
        for piece in _pieces(path):
            log_filter.add(piece)
        heading = [os.fsencode(f"==> {path[-250:]} <==")] if len(paths) > 1 else []
        blocks += [*heading, *log_filter.excerpt()]
    if not (named or any(blocks) or exit_code is not None):
        raise click.UsageError("Name a run, such as `latest`, or a log with --log FILE.")
    masker = Masker()
    masker.learn_environment(os.environ)
    return make_verdict(blocks, Facts(exit_code), rules, masker)


def _pieces(path: str) -> Iterator[bytes]:
    try:
        with click.open_file(path, "rb") as file:
            yield from pieces_of(file, lambda text: say(f"warning: {text}"))
    except OSError as error:
        raise SettingError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from None


def _status_text(path: str | None) -> bytes:
    text = bytearray()
    for piece in _pieces(path) if path else ():
        text += piece
        if len(text) > _MAX_STATUS_BYTES:
            raise SettingError(f"{path} has more than {_MAX_STATUS_BYTES:,} bytes. Give a log with --log.")
    return bytes(text)


def _print(verdict: Verdict, as_json: bool) -> None:
    if as_json:
        print_json(verdict.as_json())
    else:
        print_verdict(verdict)
