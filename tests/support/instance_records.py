"""TensorBoard instances outlive whoever starts them, so tests find and end them through their records.

Every test imports this file, so it needs none of mldiag's extras.
"""

import contextlib

import psutil

from mldiag.viewers.detached import find_process
from mldiag.viewers.registry import InstanceRegistry


def records(folder):
    """Returns the instances of the user whose folder this is."""
    machines = (folder / "xdg/state/mldiag/instances").glob("*")
    return [instance for machine in machines for instance in InstanceRegistry(machine).list_all()]


def end_instances(folder):
    for instance in records(folder):
        for process in filter(None, map(find_process, (instance.supervisor, instance.server))):
            with contextlib.suppress(psutil.Error):
                process.kill()
