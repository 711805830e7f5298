import builtins
import logging
import os
import tempfile
from pathlib import Path

import pytest
from kfp import local


@pytest.fixture
def local_runner(user, monkeypatch):
    monkeypatch.setenv("MLDIAG_CONSOLE_URL", "http://console.test")
    monkeypatch.setattr(local.config.LocalExecutionConfig, "instance", None)
    # The runner swaps these while a task runs, and parallel tasks leave them swapped.
    monkeypatch.setattr(builtins, "print", print)
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    monkeypatch.setattr(logging.root, "level", logging.root.level)

    def start(**options):
        folders = {name: str(user.folder / name) for name in ("pipeline_root", "workspace_root")}
        local.init(runner=local.SubprocessRunner(use_venv=False), **folders, **options)

    start()
    return start


@pytest.fixture
def volume(user):
    """Moves the user's store off the root file system, as a volume mounted into a pod is."""
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("needs /dev/shm as a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        user.store = Path(folder) / "store"
        user.env.update(MLDIAG_STORE=str(user.store), MLDIAG_CONSOLE_URL="http://console.test")
        yield
