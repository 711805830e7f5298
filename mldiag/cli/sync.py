"""``mldiag sync``: delivers the runs that are still in this machine's spool."""

from __future__ import annotations

import dataclasses
import sys

import click

from mldiag.agent.process.detached_agent import await_deliveries
from mldiag.agent.ship.sync import Delivery
from mldiag.agent.ship.sync import sync as deliver
from mldiag.cli import options
from mldiag.cli.terminal import print_json
from mldiag.model.setting_values import store_location
from mldiag.probe.safety import say
from mldiag.settings import load_settings


@click.command()
@click.option("--to", metavar="URI", help="Deliver to this store, for runs that never reached their own.")
@options.as_json
def sync(to: str | None, as_json: bool) -> None:
    """Deliver runs from this machine's spool, after a store was unreachable or an agent was killed."""
    settings, target = load_settings(), store_location(to) if to else None
    deliveries = [
        Delivery(str(spool), run_id, store, "delivered")
        for spool, run_id, store in await_deliveries(settings)
    ]
    deliveries += deliver(settings, target)
    if as_json:
        print_json([dataclasses.asdict(delivery) for delivery in deliveries])
    for delivery in deliveries:
        if delivery.error:
            say(f"{delivery.spool} is not delivered, and is kept. {delivery.error}")
        else:
            so_far = " so far; its job is still running" if delivery.state == "running" else ""
            say(f"run {delivery.run_id} is delivered to {delivery.store}{so_far}")
    if not deliveries:
        say("nothing is waiting")
    sys.exit(any(delivery.error for delivery in deliveries))
