"""``mldiag run``: runs a command and records it as a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from mldiag.agent.preflight import check_setup
from mldiag.agent.process.supervise import exit_like, supervise
from mldiag.job import SETTING_OPTIONS, Job, chosen_settings, given_names, name_of_command
from mldiag.model import jsontext
from mldiag.model.config_values import config_value
from mldiag.probe.safety import say
from mldiag.settings import load_settings


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each run option that overrides a setting."""
    for name, option in reversed(SETTING_OPTIONS.items()):
        flag = f"--{name.replace('_', '-')}"
        if name == "tags":
            help = "A tag for the run. It can be repeated."
            command = click.option(flag, "--tag", metavar=option.metavar, multiple=True, help=help)(command)
        else:
            command = click.option(flag, metavar=option.metavar, help=option.help)(command)
    return command


def _config(_context: object, _parameter: object, pairs: tuple[str, ...]) -> dict[str, Any]:
    config = {}
    for key, equals, text in (pair.partition("=") for pair in pairs):
        if not key or not equals:
            raise click.BadParameter("write KEY=VALUE, such as --config lr=3e-4")
        config[key] = config_value(text)
    return jsontext.plain_config(config)


def _not_empty(_context: object, _parameter: object, value: str | None) -> str | None:
    if value is not None and not value.strip():
        raise click.BadParameter("it is empty; give a value or leave the option out")
    return value


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", metavar="N", help="The run's name; by default, the script's.")
@click.option("--run-id", metavar="ID", callback=_not_empty, help="The run's id; reuse it to add an attempt.")
@click.option("--attempt", metavar="A", callback=_not_empty, help="The attempt's id, the same on all hosts.")
@click.option("--host", metavar="H", callback=_not_empty, help="This host's name in the run.")
@click.option(
    "--config", metavar="K=V", multiple=True, callback=_config, help="A config value: JSON or text."
)
@_run_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], name: str | None, config: dict[str, Any], **flags: Any) -> None:
    """Run a command and record it: mldiag run --profile 100-110 -- python train.py"""
    chosen = chosen_settings({**flags, "tags": flags["tags"] or None})
    settings = load_settings(chosen)
    job = Job(
        settings,
        name or name_of_command(command),
        command=command,
        config=config,
        given=given_names(name=name, **chosen),
        **{key: flags[key] for key in ("run_id", "attempt", "host") if flags[key] is not None},
    )
    if not settings.disable:
        warning = check_setup(settings)
        say(job.greeting, *([f"warning: {warning}"] if warning else []))
    exit_like(supervise(job).returncode)
