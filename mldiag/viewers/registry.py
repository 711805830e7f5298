"""Stores the instances' records in the user's state folder."""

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


class InstanceRegistry:
    """One JSON file for each instance. Reading takes no lock, and every change does."""

    def __init__(self, folder: Path | None = None) -> None:
        # Machines may share a home folder, but not processes.
        machine = path_key(socket.gethostname())
        self.folder = folder or user_folder("XDG_STATE_HOME", ".local/state") / "instances" / machine

    def find(self, home: str, backend: str, name: str) -> Instance | None:
        return self._read(self._path(home, backend, name))

    def current(self, instance: Instance) -> Instance | None:
        """Rereads a record. Returns None once it is deleted, even if another has taken its URL."""
        found = self.find(*instance.key)
        return found if found and found.id == instance.id else None

    def list_all(self) -> list[Instance]:
        """Returns all records, the newest first."""
        found = filter(None, map(self._read, self.folder.glob("*.json")))
        return sorted(found, key=lambda instance: instance.created_at, reverse=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Takes the registry's lock. Hold it briefly, and never across a request to a store."""
        with contextlib.ExitStack() as stack:
            try:
                make_private_folder(self.folder)
                lock = stack.enter_context((self.folder / "lock").open("ab"))
                deadline = time.monotonic() + _LOCK_SECONDS
                while not _try_lock(lock.fileno(), fcntl.LOCK_EX):
                    if time.monotonic() > deadline:
                        raise ViewerError(f"Another mldiag process hangs while it holds {lock.name}. End it.")
                    time.sleep(0.005)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a fork may have copied the descriptor
                yield
            except OSError as error:
                raise ViewerError(
                    f"Cannot prepare a viewer: {error}. An administrator can choose the folder for its "
                    "record with XDG_STATE_HOME, and that for its files with XDG_CACHE_HOME."
                ) from error

    @contextlib.contextmanager
    def updating(self, instance: Instance) -> Iterator[Instance | None]:
        """Yields the current record under the lock, and saves it afterwards."""
        with self.locked():
            current = self.current(instance)
            yield current
            if current:
                self.save(current)

    def save(self, instance: Instance) -> None:
        """Writes a record. The caller must hold the lock."""
        path = self._path(*instance.key)
        path.with_suffix(".draft").write_bytes(encode(instance))
        path.with_suffix(".draft").replace(path)

    def remove(self, instance: Instance) -> None:
        """Deletes a record. The caller must hold the lock."""
        self._path(*instance.key).unlink(missing_ok=True)

    def acquire_supervisor_lock(self, instance: Instance) -> int | None:
        """Returns a locked descriptor for a supervisor to hold, or None if another holds it."""
        descriptor = os.open(self.lock_file(instance), os.O_RDWR | os.O_CREAT, 0o600)
        if _try_lock(descriptor, fcntl.LOCK_EX):
            return descriptor
        os.close(descriptor)
        return None

    def has_supervisor(self, instance: Instance) -> bool:
        """Tests the supervisor's lock, which the system releases however it ends."""
        try:
            with self.lock_file(instance).open("rb") as file:
                return not _try_lock(file.fileno(), fcntl.LOCK_SH)
        except OSError:
            return False

    def lock_file(self, instance: Instance) -> Path:
        # Changing the suffix would orphan supervisors that run during an upgrade.
        return self.folder / f"{instance.id}.keeper"

    def _path(self, *key: str) -> Path:
        return self.folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]}.json"

    def _read(self, path: Path) -> Instance | None:
        try:
            while (instance := decode(data := path.read_bytes())) and instance.active:
                if self.has_supervisor(instance):
                    break
                if path.read_bytes() == data:  # otherwise its supervisor has just recorded why it ended
                    instance.end("crashed")
                    break
        except OSError:
            return None
        return instance


def _try_lock(descriptor: int, how: int) -> bool:
    try:
        fcntl.flock(descriptor, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
