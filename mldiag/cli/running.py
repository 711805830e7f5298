"""``mldiag run`` and ``mldiag sync``."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

import click

from mldiag.cli import options
from mldiag.cli.capturing import capture
from mldiag.model import jsontext
from mldiag.model.config_values import config_value
from mldiag.model.setting_values import store_location
from mldiag.probe.safety import say
from mldiag.settings import load_settings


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
@click.option("--run-id", metavar="ID", callback=_not_empty, help="The same id again is a new attempt.")
@click.option("--attempt", metavar="A", callback=_not_empty, help="Hosts of one attempt share this.")
@click.option("--host", metavar="H", callback=_not_empty, help="This host's name in the run.")
@click.option(
    "--profile", metavar="S", help="When to capture: 100-110, 'after 10min for 20s', 'on slowdown for 5'."
)
@click.option("--profile-ranks", metavar="R", help="0 (the default), all, or a list.")
@click.option("--profile-options", metavar="O", help="Such as python,shapes,memory or framework=torch.")
@click.option("--config", metavar="K=V", multiple=True, callback=_config, help="V is JSON, or else text.")
@click.option("--summary-dir", metavar="DIR", help="Where the script writes its own TensorBoard events.")
@click.option("--stop-on", metavar="E", help="Stop the job on hang, non_finite_loss, or both.")
@options.store
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    command: tuple[str, ...],
    name: str | None,
    profile: str | None,
    profile_ranks: str | None,
    profile_options: str | None,
    config: dict[str, Any],
    summary_dir: str | None,
    stop_on: str | None,
    store: str | None,
    **identity: Any,
) -> None:
    """Run a command as a run: mldiag run --profile 100-110 -- python train.py"""
    from mldiag.agent.preflight import check_setup
    from mldiag.agent.process.supervise import exit_like, supervise
    from mldiag.job import Job, given_names, name_of_command

    chosen = {
        "profile": profile,
        "profile_ranks": profile_ranks,
        "profile_options": profile_options,
        "summary_dir": summary_dir,
        "stop_on": stop_on,
    }
    settings = load_settings({"store": store, **chosen})
    job = Job(
        settings,
        name or name_of_command(command),
        command=command,
        config=config,
        given=given_names(name=name, **chosen),
        **{key: value for key, value in identity.items() if value is not None},
    )
    if not settings.disable:
        warning = check_setup(settings)
        say(job.greeting, *([f"warning: {warning}"] if warning else []))
    exit_like(supervise(job).returncode)


@click.command()
@click.option("--to", metavar="URI", help="Deliver to this store, for runs that never reached their own.")
@options.as_json
def sync(to: str | None, as_json: bool) -> None:
    """Deliver what a store did not take, or a killed agent left, from this machine's spool."""
    from mldiag.agent.process.detached_agent import await_deliveries
    from mldiag.agent.ship.sync import Delivery
    from mldiag.agent.ship.sync import sync as deliver

    settings, target = load_settings(), store_location(to) if to else None
    deliveries = [
        Delivery(str(spool), run_id, store, "delivered")
        for spool, run_id, store in await_deliveries(settings)
    ]
    deliveries += deliver(settings, target)
    if as_json:
        click.echo(jsontext.dumps([dataclasses.asdict(delivery) for delivery in deliveries], indent=2))
    for delivery in deliveries:
        if delivery.error:
            say(f"{delivery.spool} is not delivered, and is kept. {delivery.error}")
        else:
            so_far = " so far; its job is still running" if delivery.state == "running" else ""
            say(f"run {delivery.run_id} is delivered to {delivery.store}{so_far}")
    if not deliveries:
        say("nothing is waiting")
    sys.exit(any(delivery.error for delivery in deliveries))


COMMANDS = (run, capture, sync)
