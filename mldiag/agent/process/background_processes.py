"""Finds the processes that a job has left running, and tells a trainer from a daemon."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from mldiag.agent.collect.spool_reader import has_live_writers
from mldiag.agent.process.exit_codes import exit_code, noted_exits, open_pidfd
from mldiag.agent.system.host import is_alive
from mldiag.model.states import Outcome, outcome_of_process
from mldiag.probe.recording.spool import ROWS_FOLDER, SPOOL_VARIABLE

_SECONDS_TO_EXIT = 0.25
_SECONDS_TO_START = 10.0  # for this long, a new interpreter or shell may be a trainer starting up
_SECONDS_TO_LOAD = 600.0  # for this long, a busy process may be a trainer before its first value
_BUSY_SHARE, _CLOCK_TICK = 0.05, 0.015  # one tick of 10 ms is no sign of work
_SECONDS_OF_TEARDOWN = 2.0  # a process that dies so soon after the job was probably ended by it
_PYTHON = re.compile(r"python|pypy", re.IGNORECASE)
_SHELL = re.compile(r"(ba|da|z|k|a)?sh|busybox|nohup|setsid|env|uv")
# Helper processes, which end with the process that they serve.
_HELPERS = re.compile(r"multiprocessing\.\w+ import|loky\.backend|compile_worker|relay_process\.py")


@dataclass
class BackgroundProcess:
    """What is known about one process that the job has left running."""

    pid: int
    pidfd: int | None
    started_at: float
    is_python: bool = False
    is_shell: bool = False
    has_recorded: bool = False  # itself, or a process below it
    is_worker: bool = False  # it has a Python ancestor, whose exit is the one that counts
    cpu_seconds: float | None = None


class BackgroundProcesses:
    """Tracks the processes that have the run's spool variable, and began after ``since`` or this process.

    ``owner`` is the process of a ``with`` block, which may outlive its run. Its forks no longer belong to the
    run, and its other children belong to it only once the owner is no longer there to end them.
    """

    def __init__(self, spool: Path, since: float | None = None, owner: int | None = None) -> None:
        self.since, self.owner = psutil.Process().create_time() if since is None else since, owner
        self.alive: dict[int, BackgroundProcess] = {}
        self._spool, self._rows = spool, os.path.realpath(spool / ROWS_FOLDER) + os.sep
        self._seen: set[int] = {os.getpid()}
        self._ended: list[tuple[BackgroundProcess, float]] = []
        self._began_at = self._scanned_at = self._recorder_seen_at = self._busy_at = time.monotonic()
        self._was_busy = False
        self.worked_at = 0.0  # when one of them last recorded or was busy, by the wall clock

    def adopt(self, found: Iterable[BackgroundProcess]) -> None:
        """Takes over the processes that an earlier agent found. Some may have ended since."""
        self.alive = {each.pid: each for each in found}
        self._seen |= self.alive.keys()

    def wait_for_teardown(self) -> None:
        """Gives the job's workers a moment to exit. It is brief, because the job's exit waits for it."""
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        self.scan()
        while self.alive and not self.is_recording and time.monotonic() < deadline:
            time.sleep(_SECONDS_TO_EXIT / 4)
            self.scan()
        self._ended.clear()

    @property
    def is_recording(self) -> bool:
        return any(each.has_recorded for each in self._independent())

    @property
    def may_be_training(self) -> bool:
        """Whether any may be a trainer. Without recorded values this expires, so a daemon ends the run."""
        now, idle = time.monotonic(), time.monotonic() - self._recorder_seen_at
        found = self._independent()
        is_starting = idle < _SECONDS_TO_START and any(
            (each.is_python or each.is_shell) and time.time() - each.started_at < _SECONDS_TO_START
            for each in found
        )
        is_loading = self._was_busy and idle < _SECONDS_TO_LOAD and now - self._busy_at < _SECONDS_TO_START
        return self.is_recording or is_starting or (is_loading and bool(found))

    def scan(self) -> None:
        """Finds new processes, and updates what is known about the others."""
        now = time.monotonic()
        for pid in [pid for pid, each in self.alive.items() if not is_alive(each.pid)]:
            self._note_end(self.alive.pop(pid), now)
        self._find_new()
        someone_records = has_live_writers(Path(self._rows))
        for each in list(self.alive.values()):
            with contextlib.suppress(psutil.Error):
                self._examine(each, someone_records, now)
        self._scanned_at = now
        if self.is_recording:
            self._recorder_seen_at, self._was_busy = now, False
        if self.is_recording or self._busy_at == now:
            self.worked_at = time.time()

    def failure(self, *, has_values: bool, recorded_after_exit: bool) -> Outcome | None:
        """Returns the outcome of a trainer that failed."""
        noted = noted_exits(self._spool) if self._ended else {}
        for each, ended_at in self._ended:
            pid, code = each.pid, exit_code(each.pid, each.pidfd)
            error, lasted = noted.get(pid), ended_at - self._began_at > _SECONDS_OF_TEARDOWN
            is_trainer = each.has_recorded or not has_values
            if not is_trainer or not (error or lasted or (recorded_after_exit and each.has_recorded)):
                continue
            who = f"process {pid}, which the job left running,"
            if code:
                outcome = outcome_of_process(code)
                return Outcome(outcome.state, outcome.exit_code, outcome.signal, f"{who} did not succeed")
            if code is None and error:
                return Outcome("failed", 1, error=f"{who} raised {error}")
            if code is None and each.has_recorded and pid not in noted:
                return Outcome("failed", error=f"{who} ended by a signal, a crash or os._exit")
        return None

    def forget_ended(self) -> None:
        for each, _ in self._ended:
            _close(each)
        self._ended.clear()

    def _note_end(self, each: BackgroundProcess, now: float) -> None:
        if each.has_recorded:
            self.worked_at = time.time()
        if each.is_python and not each.is_worker:
            self._ended.append((each, now))
        else:
            _close(each)

    def _independent(self) -> list[BackgroundProcess]:
        return [] if self.owner and is_alive(self.owner) else list(self.alive.values())

    def _find_new(self) -> None:
        for _ in range(5):  # a process that detaches itself forks and exits while we look
            pids = set(psutil.pids())
            new, self._seen = sorted(pids - self._seen), pids
            if not new:
                return
            for pid in new:
                with contextlib.suppress(psutil.Error, OSError):
                    if self._belongs_to_job(process := psutil.Process(pid)):
                        self.alive[pid] = BackgroundProcess(pid, open_pidfd(pid), process.create_time())

    def _belongs_to_job(self, process: psutil.Process) -> bool:
        if process.pid == self.owner or process.create_time() < self.since or not is_alive(process):
            return False
        if not (variables := process.environ()):  # as in the middle of an exec
            time.sleep(0.002)
            variables = process.environ()
        if variables.get(SPOOL_VARIABLE) == str(self._spool):
            return not _HELPERS.search(" ".join(process.cmdline()))
        # A process that sets its title overwrites what the system shows of its variables.
        return not self.owner and "PATH" not in variables and self._has_rows_open(process)

    def _examine(self, each: BackgroundProcess, someone_records: bool, now: float) -> None:
        process = psutil.Process(each.pid)
        with process.oneshot():
            program, parent = os.path.basename(process.exe()), self.alive.get(process.ppid())
            cpu_seconds = sum(process.cpu_times()[:2])
        each.is_python, each.is_shell = bool(_PYTHON.match(program)), bool(_SHELL.fullmatch(program))
        spent = 0.0 if each.cpu_seconds is None else cpu_seconds - each.cpu_seconds
        if spent > max(_CLOCK_TICK, _BUSY_SHARE * (now - self._scanned_at)):
            self._was_busy, self._busy_at = True, now
        each.cpu_seconds = cpu_seconds
        if someone_records and not each.has_recorded and self._has_rows_open(process):
            each.has_recorded = True
        if parent and (parent.is_python or parent.is_worker):
            each.is_worker = True
            parent.has_recorded |= each.has_recorded

    def _has_rows_open(self, process: psutil.Process) -> bool:
        return any(file.path.startswith(self._rows) for file in process.open_files())


def _close(each: BackgroundProcess) -> None:
    if each.pidfd is not None:
        os.close(each.pidfd)
