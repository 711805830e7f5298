"""``mldiag serve``."""

from __future__ import annotations

import importlib.util

import click

from mldiag.cli import options
from mldiag.model.errors import MLDiagError
from mldiag.model.links import DEFAULT_PORT
from mldiag.probe.safety import say
from mldiag.settings import load_console_settings, load_settings

_CONSOLE_EXTRA = ("fastapi", "httpx", "jinja2", "uvicorn", "tensorboard", "xprof")


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    metavar="P",
    help=f"By default {DEFAULT_PORT}; 0 takes a free one.",
)
@options.store
def serve(port: int, store: str | None) -> None:
    """Serve the console on this machine: run pages, TensorBoard and XProf."""
    if missing := [name for name in _CONSOLE_EXTRA if importlib.util.find_spec(name) is None]:
        raise MLDiagError(
            f"The console needs the 'console' extra ({', '.join(missing)} not found). Install it with "
            "`pip install '.[console]'` in mldiag's checkout, or `pip install 'PATH/TO/WHEEL.whl[console]'`."
        )
    from mldiag.console import server
    from mldiag.store.files import check_driver

    settings = load_settings({"store": store})
    check_driver(settings.store)
    with server.listen(port) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        say(f"the console is at {address}/ and shows {settings.store}. Ctrl-C stops it.")
        if settings.console_url not in (None, address):
            say(f"tasks link to it as {settings.console_url}/")
        server.serve(settings, load_console_settings(), listener)


COMMANDS = (serve,)
