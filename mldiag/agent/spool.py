"""A spool: the local folder in which one agent's data waits until the store has it."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from mldiag.agent.job import Job
from mldiag.model.identity import new_dated_id, path_key
from mldiag.probe.spool import FORMAT, JOB_FILE, ROWS_FOLDER, SPOOL_VARIABLE
from mldiag.settings import Settings, user_folder

_PACKAGE = Path(__file__).absolute().parent.parent


class Spool:
    def __init__(self, path: Path, lock: int) -> None:
        self.path, self.lock = path, lock
        self.writer = path.name
        self.rows = path / ROWS_FOLDER
        self.outbox = path / "outbox"
        self.status = path / "status.json"
        self.info = path / "info.json"
        self.log_tail = path / "tail.chunk"
        self.terminated = path / "terminated.txt"

    @classmethod
    def create(cls, job: Job) -> Spool:
        """``job`` is already masked. Raises OSError if no root can be written."""
        *preferred, last = _roots(job.settings)
        for root in preferred:
            with contextlib.suppress(OSError):
                return cls._create_in(root, job)
        return cls._create_in(last, job)

    @classmethod
    def _create_in(cls, root: Path, job: Job) -> Spool:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_trusted(root, job.settings):
            raise PermissionError(f"{root} belongs to another user")
        path = root / new_dated_id()
        path.mkdir(mode=0o700)
        try:
            spool = cls(path, _lock(path))
            spool.rows.mkdir()
            spool.outbox.mkdir()
            fields = {"format": FORMAT, "created_at": time.time(), **dataclasses.asdict(job)}
            (path / JOB_FILE).write_text(json.dumps(fields))
        except OSError:
            shutil.rmtree(path, ignore_errors=True)
            raise
        return spool

    @property
    def created_at(self) -> float:
        return float(json.loads((self.path / JOB_FILE).read_bytes())["created_at"])

    def note_job_process(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            (self.path / "job.pid").write_text(json.dumps([pid, time.time(), socket.gethostname()]))

    def job_process(self) -> tuple[int, float, str] | None:
        """The job's process id, a time at which it was alive, and its machine."""
        try:
            pid, alive_at, machine = json.loads((self.path / "job.pid").read_bytes())
        except (OSError, ValueError):
            return None
        return pid, alive_at, machine

    def job(self) -> Job:
        fields = json.loads((self.path / JOB_FILE).read_bytes())
        if fields.pop("format") > FORMAT:
            raise ValueError("a newer mldiag wrote it; upgrade mldiag")
        del fields["created_at"]
        return Job.from_json(fields)

    def job_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Adds the way to this spool, and a folder that holds the mldiag package and nothing else."""
        added = {SPOOL_VARIABLE: str(self.path)}
        # Beside the spools, not in one: a background child may import from it after the run.
        folder = self.path.parent / ".packages" / path_key(str(_PACKAGE.resolve()))
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "mldiag").symlink_to(_PACKAGE.resolve())
        if (folder / "mldiag").exists() and os.pathsep not in str(folder):
            added["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), environment.get("PYTHONPATH")]))
        return {**environment, **added}

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            (self.path / JOB_FILE).unlink()  # first, so that a half-removed spool is never shipped
        shutil.rmtree(self.path, ignore_errors=True)

    def release(self) -> None:
        os.close(self.lock)


def abandoned_spools(settings: Settings) -> Iterator[Spool]:
    """Spools whose agent is gone, each locked until it is released."""
    for root in _roots(settings):
        for job_file in sorted(root.glob(f"*/{JOB_FILE}")) if _is_trusted(root, settings) else ():
            try:
                lock = _lock(job_file.parent)
            except OSError:
                continue
            yield Spool(job_file.parent, lock)


def _roots(settings: Settings) -> list[Path]:
    if settings.spool_dir:
        return [Path(settings.spool_dir)]
    roots = [user_folder("XDG_STATE_HOME", ".local/state") / "spool"]
    with contextlib.suppress(OSError):  # containers often have a read-only home
        roots.append(Path(tempfile.gettempdir()) / f"mldiag-spool-{os.getuid()}")
    return roots


def _is_trusted(root: Path, settings: Settings) -> bool:
    """Jobs import code from a root, so one that someone else planted in /tmp is not used."""
    try:
        return bool(settings.spool_dir) or root.lstat().st_uid == os.getuid()
    except OSError:
        return False


def _lock(path: Path) -> int:
    lock = os.open(path / "agent.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise
    except OSError:
        pass  # this file system has no locks
    return lock
