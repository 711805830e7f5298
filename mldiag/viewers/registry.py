"""The instances' records, in the user's state folder. Reading takes no lock; every change does."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from mldiag.model.folders import make_private_folder
from mldiag.model.identity import path_key
from mldiag.settings import user_folder
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.instance import Instance, decode, encode

_LOCK_SECONDS = 30.0


class Registry:
    def __init__(self, folder: Path | None = None) -> None:
        # Machines may share a home folder, but not processes.
        machine = path_key(socket.gethostname())
        self.folder = folder or user_folder("XDG_STATE_HOME", ".local/state") / "instances" / machine

    def find(self, home: str, backend: str, name: str) -> Instance | None:
        return self._read(self._path(home, backend, name))

    def current(self, instance: Instance) -> Instance | None:
        """None once it is deleted, even if another has taken its address."""
        found = self.find(*instance.key)
        return found if found and found.id == instance.id else None

    def everything(self) -> list[Instance]:
        """The newest first."""
        found = filter(None, map(self._read, self.folder.glob("*.json")))
        return sorted(found, key=lambda instance: instance.created_at, reverse=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold it for a moment only, and never across a request to a store."""
        with contextlib.ExitStack() as stack:
            try:
                make_private_folder(self.folder)
                lock = stack.enter_context((self.folder / "lock").open("ab"))
                deadline = time.monotonic() + _LOCK_SECONDS
                while not _take(lock.fileno(), fcntl.LOCK_EX):
                    if time.monotonic() > deadline:
                        raise ViewerError(f"Another mldiag process hangs while it holds {lock.name}. End it.")
                    time.sleep(0.005)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a fork may have copied the descriptor
                yield
            except OSError as error:
                raise ViewerError(
                    f"Cannot prepare a viewer: {error}. Its record goes to the state folder, which "
                    "XDG_STATE_HOME sets, and its files to the cache folder, which XDG_CACHE_HOME sets."
                ) from error

    @contextlib.contextmanager
    def changing(self, instance: Instance) -> Iterator[Instance | None]:
        """Yields its current record, and saves that afterwards."""
        with self.locked():
            current = self.current(instance)
            yield current
            if current:
                self.save(current)

    def save(self, instance: Instance) -> None:
        """Needs the lock."""
        path = self._path(*instance.key)
        path.with_suffix(".draft").write_bytes(encode(instance))
        path.with_suffix(".draft").replace(path)

    def remove(self, instance: Instance) -> None:
        """Needs the lock."""
        self._path(*instance.key).unlink(missing_ok=True)

    def claim(self, instance: Instance) -> int | None:
        """A descriptor for its keeper to hold for life. None while another keeper lives."""
        descriptor = os.open(self.lifeline(instance), os.O_RDWR | os.O_CREAT, 0o600)
        if _take(descriptor, fcntl.LOCK_EX):
            return descriptor
        os.close(descriptor)
        return None

    def is_kept(self, instance: Instance) -> bool:
        """The system releases a keeper's lock however it ends."""
        try:
            with self.lifeline(instance).open("rb") as file:
                return not _take(file.fileno(), fcntl.LOCK_SH)
        except OSError:
            return False

    def lifeline(self, instance: Instance) -> Path:
        return self.folder / f"{instance.id}.keeper"

    def _path(self, *key: str) -> Path:
        return self.folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]}.json"

    def _read(self, path: Path) -> Instance | None:
        try:
            while (instance := decode(data := path.read_bytes())) and instance.active:
                if self.is_kept(instance):
                    break
                if path.read_bytes() == data:  # or its keeper has just said why it ended
                    instance.end("crashed")
                    break
        except OSError:
            return None
        return instance


def _take(descriptor: int, how: int) -> bool:
    try:
        fcntl.flock(descriptor, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
