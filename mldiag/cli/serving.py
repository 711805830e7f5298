"""``mldiag serve``."""

import click

COMMANDS: tuple[click.Command, ...] = ()
