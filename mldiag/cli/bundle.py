"""``mldiag bundle``: packs a run into a zip file for support."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from mldiag.cli import options
from mldiag.cli.output_file import write_file
from mldiag.cli.terminal import print_json, print_lines
from mldiag.export.bundle import Bundle
from mldiag.probe.safety import say
from mldiag.settings import load_settings


@click.command()
@options.run
@click.option("-o", "--output", metavar="FILE.zip", help="By default, mldiag-RUN.zip; - for standard output.")
@click.option("--traces", is_flag=True, help="Add the profilers' traces, which are large.")
@click.option("--list", "only_list", is_flag=True, help="List the contents without writing the file.")
@options.store
@options.as_json
def bundle(
    reference: str, output: str | None, traces: bool, only_list: bool, store: str | None, as_json: bool
) -> None:
    """Pack a run into one zip file that can be read offline, for example by support."""
    if output == "-" and (as_json or sys.stdout.isatty()):
        raise click.UsageError("A zip is neither text nor JSON. Name a file with -o.")
    with options.opened_run(store, reference) as run:
        packed = Bundle([run], load_settings({"store": store}).console_url, traces)
        target = None if output == "-" else Path(output or packed.file_name)
        listed = packed.contents()
        if not as_json:
            (print_lines if only_list else lambda lines: say(*lines))(listed)
        if not only_list:
            write_file(packed.zipped(), target)
            say(f"wrote {target or 'the bundle'}")
        if as_json:
            files = [{"name": part.name, "holds": part.holds} for part in packed.parts]
            print_json({"path": None if only_list else str(target), "files": files})
