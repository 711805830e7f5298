"""The ``mldiag`` command. To add a subcommand, add a module of its name here and list it in ``COMMANDS``."""

from __future__ import annotations

import importlib
import sys

import click

from mldiag import __version__
from mldiag.model.errors import MLDiagError, SettingError

COMMANDS = (
    *("run", "sync", "capture", "runs", "show", "metrics", "profiles", "logs", "log-metrics"),
    *("diagnose", "explain", "bundle", "compare", "baseline", "goodput", "export", "publish"),
    *("edit", "delete", "restore"),
    *("pipeline", "plan", "serve", "tensorboard", "gc", "doctor"),
)


class _LazyGroup(click.Group):
    """Imports only the subcommand that is used, so that ``mldiag run`` starts the job quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # An unknown name loads them all, from which Click suggests the nearest.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            identifier = name.replace("-", "_")
            self.add_command(getattr(importlib.import_module(f"{__name__}.{identifier}"), identifier), name)
        return super().get_command(ctx, cmd_name)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="mldiag")
def cli() -> None:
    """Runs, metrics and profiles of training jobs.

    RUN is an id, a unique prefix of one, a name (its newest run) or `latest`.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # Names and logs may hold any character.
    try:
        cli(prog_name="mldiag")
    except MLDiagError as error:
        click.echo(f"mldiag: {error}", err=True)
        sys.exit(2 if isinstance(error, SettingError) else 1)
