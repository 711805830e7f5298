"""Gives a command a real limit on its memory, its CPU time or its disk."""

import contextlib
import os
from pathlib import Path

import pytest

from tests.support.user import wait_for

CGROUP_LIMIT = 400 * 2**20


@contextlib.contextmanager
def new_cgroup(controller):
    lines = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    path = next((path for _, controllers, path in lines if controller in controllers.split(",")), None)
    folder = Path(f"/sys/fs/cgroup/{controller}{path}/mldiag-test-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("no cgroup v1 can be made below this process's own")
    try:
        yield folder
    finally:
        wait_for(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


@pytest.fixture
def small_cgroup():
    with new_cgroup("memory") as folder:
        (folder / "memory.limit_in_bytes").write_text(str(CGROUP_LIMIT))
        (folder / "memory.swappiness").write_text("0")
        yield folder


def in_cgroup(folder, command):
    return ["sh", "-c", f'echo $$ > {folder}/cgroup.procs; exec "$@"', "sh", *command]


def on_small_disk(user, folder, size, command):
    """Wraps a command so that a folder is a small disk, which no other process sees."""
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mounted += [f'mount -t tmpfs -o size={size} none {folder} && "$@"', "-"]
    (user.folder / folder).mkdir(exist_ok=True)
    if user.call(["sh", "-c", '"$@"', "-", *mounted, "true"], check=False).returncode:
        pytest.skip("this machine lets no small file system be mounted")
    return [*mounted, *command]
