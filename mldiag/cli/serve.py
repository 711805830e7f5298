"""``mldiag serve``: runs the console on its own."""

from __future__ import annotations

import gc

import click

from mldiag.cli import options
from mldiag.console.extra import missing_extra
from mldiag.model.errors import MLDiagError
from mldiag.model.links import DEFAULT_PORT
from mldiag.probe.safety import say
from mldiag.settings import load_console_settings, load_settings


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="By default 127.0.0.1, for you alone. Beyond loopback, set console_token or console_user_header.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    metavar="P",
    help=f"By default {DEFAULT_PORT}; 0 takes a free one.",
)
@options.store
def serve(host: str, port: int, store: str | None) -> None:
    """Serve the console on this machine: run pages, TensorBoard and XProf."""
    if problem := missing_extra():
        raise MLDiagError(problem)
    gc.disable()  # what is imported lives as long as the process, so collections need not scan it
    from mldiag.console import server
    from mldiag.store.backends.drivers import check_driver

    gc.freeze()
    gc.enable()
    settings, console = load_settings({"store": store}), load_console_settings()
    check_driver(settings.store)
    with server.listen(host, port, console) as listener:
        address = server.url_of(listener)
        say(f"the console is at {address}/ and shows {settings.store}. Ctrl-C stops it.")
        if console.viewer_secret and not (console.console_token or console.console_user_header):
            say("viewer_secret is set, so it accepts only users whom Airflow redirects with a signed link.")
        elif settings.console_url not in (None, address):
            say(f"tasks link to it as {settings.console_url}/")
        server.serve(settings, console, listener)
