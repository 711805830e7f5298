"""``mldiag tensorboard``: starts and manages TensorBoard instances."""

from __future__ import annotations

import math
import sys
import time
from typing import Any

import click

from mldiag.cli import options
from mldiag.cli.terminal import clock_text, print_json, print_result, print_table, visible
from mldiag.console.extra import missing_extra
from mldiag.model.errors import MLDiagError, NotFoundError
from mldiag.model.links import DEFAULT_CONSOLE_URL
from mldiag.model.quantities import format_seconds, parse_seconds
from mldiag.probe.safety import say
from mldiag.settings import Settings, load_console_settings, load_settings, local_user
from mldiag.store.backends.drivers import check_driver
from mldiag.store.catalog import Store
from mldiag.viewers import subjects
from mldiag.viewers.detached import find_process
from mldiag.viewers.errors import LimitError, ViewerError
from mldiag.viewers.instance import Instance, instance_json
from mldiag.viewers.located import LocatedRun, locate
from mldiag.viewers.manager import InstanceManager
from mldiag.viewers.naming import listed_titles
from mldiag.viewers.tensorboard import TENSORBOARD

_instance_id = click.argument("instance_id", metavar="ID")


@click.group()
def tensorboard() -> None:
    """Start and manage TensorBoard instances.

    They are shared with the consoles that you run on this machine. ID is an instance's id, or a unique
    prefix of one.
    """


@tensorboard.command()
@click.argument("references", metavar="RUN...", nargs=-1, required=True)
@click.option("--pipeline-run", is_flag=True, help="Show all tasks of RUN's pipeline run, later ones too.")
@click.option("--duration", metavar="T", help="Stop after this long, such as 90min or 8h.")
@click.option("--replace", metavar="ID", help="At your limit, delete this instance to make room.")
@options.store
@options.as_json
def start(
    references: tuple[str, ...],
    pipeline_run: bool,
    duration: str | None,
    replace: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Start TensorBoard on one or more runs, and print its address once it serves."""
    if pipeline_run and len(references) > 1:
        raise click.UsageError("--pipeline-run takes one RUN.")
    seconds = None if duration is None else parse_seconds(duration)
    if problem := missing_extra():
        raise MLDiagError(problem)

    settings, limits = load_settings({"store": store}), load_console_settings()
    check_driver(settings.store)
    runs = {run.id: run for run in (_find_run(settings, each) for each in references)}
    if pipeline_run:
        (run,) = runs.values()
        view = subjects.of_pipeline_run(run, lambda each: locate(settings, each), settings, limits)
    else:
        view = subjects.of_runs(runs, runs.__getitem__)
    instances, asked_at = InstanceManager(settings, limits), time.time()
    while True:
        try:
            opened = instances.open(
                TENSORBOARD, view, local_user(), seconds, server="mldiag.console.instance_server"
            )
            break
        except LimitError as error:
            instances.delete(_find(instances, replace) if replace else _choose(error))
            replace = None
        except ViewerError as error:
            raise MLDiagError(f"{error}\n{error.output}".strip()) from None
    opened.check()
    instance = opened.instance
    if seconds is not None:
        elapsed = max(0, math.ceil(asked_at - instance.started_at))  # if it was running already
        instance = instances.set_duration(instance, min(elapsed + seconds, instances.longest_duration))
    if not any(opened.attempts_shown.values()):
        say("warning: no metrics have been stored so far")
    _print(instance, as_json)


@tensorboard.command("list")
@options.store
@options.as_json
def list_instances(store: str | None, as_json: bool) -> None:
    """List the instances; with --store, only those on that store."""
    home = load_settings({"store": store}).store
    found = [each for each in _instances().list_all() if store is None or each.home == home]
    if as_json:
        titles = listed_titles(found)
        print_json([_as_data(each) | {"title": titles[each.id]} for each in found])
    elif found:
        _print_instances(found)
    else:
        say("there is no instance. `mldiag tensorboard start RUN` starts one.")


@tensorboard.command()
@_instance_id
@options.as_json
def stop(instance_id: str, as_json: bool) -> None:
    """Stop an instance. It stays in the list, and starts again when its link is next opened."""
    instances = _instances()
    _print(instances.stop(_find(instances, instance_id)), as_json)


@tensorboard.command()
@_instance_id
@options.as_json
def delete(instance_id: str, as_json: bool) -> None:
    """Stop an instance, and remove it with its local copy of the runs."""
    instances = _instances()
    instance = _find(instances, instance_id)
    instances.delete(instance)
    instance.end("asked")
    print_result(as_json, {**_as_data(instance), "state": "deleted"}, [f"{instance.id} is deleted."])


@tensorboard.command("set-duration")
@_instance_id
@click.argument("duration", metavar="T")
@options.as_json
def set_duration(instance_id: str, duration: str, as_json: bool) -> None:
    """Stop an instance T after its start, such as 90min or 8h."""
    seconds, instances = parse_seconds(duration), _instances()
    _print(instances.set_duration(_find(instances, instance_id), seconds), as_json)


def _instances() -> InstanceManager:
    return InstanceManager(load_settings(), load_console_settings())


def _find_run(settings: Settings, reference: str) -> LocatedRun:
    run = locate(settings, reference)
    return run if run.attempts else locate(settings, Store(settings.store).run(reference).id)


def _find(instances: InstanceManager, prefix: str) -> Instance:
    found = [each for each in instances.list_all() if prefix and each.id.startswith(prefix)]
    if len(found) != 1:
        problem = f"{prefix!r} starts {len(found)} ids" if found else f"There is no instance {prefix!r}"
        raise NotFoundError(f"{problem}. `mldiag tensorboard list` lists them.")
    return found[0]


def _choose(error: LimitError) -> Instance:
    """Asks the user which instance to delete at their limit. Without a terminal, it raises an error."""
    offered = {each.id: each for each in error.instances}
    if not offered:
        raise error
    titles = listed_titles(error.instances)
    lines = [f"  {each.id}  {each.state:<8}  {visible(titles[each.id])}" for each in error.instances]
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        hint = f"Add `--replace {error.instances[0].id}`, or use `mldiag tensorboard delete ID`."
        raise MLDiagError("\n".join([str(error), *lines, hint]))
    click.echo("\n".join([f"mldiag: {error}", *lines]), err=True)
    choice, default = click.Choice(list(offered)), error.instances[0].id
    return offered[click.prompt("Delete which?", default, type=choice, show_choices=False, err=True)]


def _as_data(instance: Instance) -> dict[str, Any]:
    """Returns the instance as JSON data. If it has no server of its own, ``url`` is the console's link."""
    if instance.active and instance.server and find_process(instance.server):
        url = f"http://127.0.0.1:{instance.server.port}/{instance.address}"
    else:
        url = f"{load_settings().console_url or DEFAULT_CONSOLE_URL}/{instance.link}"
    return {**instance_json(instance), "url": url}


def _print(instance: Instance, as_json: bool) -> None:
    data = _as_data(instance)
    facts = [("instance", instance.id), ("state", f"{instance.state}. {instance.ending or ''}".rstrip(". "))]
    facts += [("directory", each) for each in instance.directories]
    if instance.active:
        facts += [("time left", clock_text(data["seconds_left"])), ("url", data["url"])]
    else:
        facts += [("duration", format_seconds(instance.duration))]
    print_result(as_json, data, (f"{name:<12}{value}" for name, value in facts))


def _print_instances(instances: list[Instance]) -> None:
    rows, titles = [], listed_titles(instances)
    for each, data in zip(instances, map(_as_data, instances), strict=True):
        first, *more = each.directories
        directory = first + (f" and {len(more)} more" if more else "")
        facts = (each.id, each.backend, titles[each.id], each.owner, each.state)
        rows.append((*facts, clock_text(data["seconds_left"]), directory, data["url"]))
    print_table(("id", "viewer", "shows", "owner", "state", "time left", "directory", "url"), rows)
