"""One console's folder in the user's cache, for mirrors and for the viewers' own files."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mldiag.settings import user_folder


class Scratch:
    """Locked while in use, so that the next console can tell what a killed one left. Raises OSError."""

    def __init__(self) -> None:
        parent = user_folder("XDG_CACHE_HOME", ".cache") / "viewers"
        parent.mkdir(parents=True, exist_ok=True)
        with _locked(parent, fcntl.LOCK_EX):  # or another could sweep ours away before it is locked
            for folder in parent.glob("console-*"):
                with contextlib.suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(folder)
            self.path = Path(tempfile.mkdtemp(prefix="console-", dir=parent))
            self._held = contextlib.ExitStack()
            self._held.enter_context(_locked(self.path, fcntl.LOCK_EX))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._held.close()


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
