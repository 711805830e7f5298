"""Finds the processes of TensorBoard instances, and makes runs and stores for them to show."""

import json
import sys

import psutil

from mldiag.viewers.detached import find_process
from tests.support.console import gone
from tests.support.stored import Writer
from tests.support.user import wait_for


def viewers_in(folder):
    """All live viewers on this user's mirrors, whether they are on record or not."""
    mirrors = f"--logdir={folder}/xdg/cache/"
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (words := process.info["cmdline"] or []) and words[0] == sys.executable and not gone(process)
        if any(word.startswith(mirrors) for word in words)
        if {"tensorboard.main", "xprof.server"} & set(words)
    ]


def processes_of(instance):
    supervisor = find_process(instance.supervisor)
    return [supervisor, *supervisor.children(recursive=True)]


def wait_until_gone(processes):
    wait_for(lambda: all(map(gone, processes)), what="the instance's processes to end")


def finished(store, run_id=None, loss=0.5, **fields):
    """A run whose curve is ``{7: loss}``."""
    return Writer(store, run_id, **fields).record([7], {"loss": [loss]}).end()


_DRIVER = """
import json
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

def noted(verb):
    def request(_, path, *arguments, **options):
        with open({log!r}, "a") as log:
            print(json.dumps([verb, path]), file=log)
        return getattr(LocalFileSystem(), verb)(path, *arguments, **options)
    return request

verbs = {{verb: noted(verb) for verb in ("ls", "cat_file", "get_file")}}
Driver = type("Driver", (AbstractFileSystem,), {{"protocol": "counted", "cachable": False, **verbs}})
"""


class CountedBucket:
    """The user's store as an object store, for all processes with ``env``. It notes each request."""

    def __init__(self, user):
        self._log, site = user.folder / "requests.jsonl", user.folder / "site"
        package = site / "counted-1.dist-info"
        package.mkdir(parents=True)
        (package / "METADATA").write_text("Name: counted\nVersion: 1\n")
        (package / "entry_points.txt").write_text("[fsspec.specs]\ncounted = counted.Driver\n")
        (site / "counted.py").write_text(_DRIVER.format(log=str(self._log)))
        self._log.touch()
        self.env = {"PYTHONPATH": str(site), "MLDIAG_STORE": f"counted://{user.store}"}

    def take_requests(self):
        """The paths asked for since the last call."""
        paths = [json.loads(line)[1] for line in self._log.read_text().splitlines()]
        self._log.write_text("")
        return paths
