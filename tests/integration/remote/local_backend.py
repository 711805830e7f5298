"""Runs a job as a local process. It is the example of docs/development/add-a-remote-system.md."""

import subprocess
import time
from pathlib import Path

from mldiag.job import Job
from mldiag.model.states import outcome_of_process
from mldiag.remote import job_spec
from mldiag.remote.backend import JobBackend
from mldiag.remote.snapshot import JobSnapshot, RemoteLogLine


class LocalBackend(JobBackend):
    """Runs one command as a child process, and keeps its output in a file."""

    title = "The local machine"

    def __init__(self, command: list[str], log: Path) -> None:
        self._command, self._log = command, log

    def submit(self, job: Job) -> str:
        with self._log.open("wb") as log:
            self._process = subprocess.Popen([*job_spec.prefix(job), *self._command], stdout=log, stderr=log)
        self._created_at = time.time()
        return f"process-{self._process.pid}"

    def observe(self, name: str) -> JobSnapshot:
        if (code := self._process.poll()) is None:
            return JobSnapshot(name, "running", created_at=self._created_at)
        outcome = outcome_of_process(code)
        return JobSnapshot(name, outcome.state, outcome, created_at=self._created_at)

    def read_log(self, snapshot: JobSnapshot) -> list[RemoteLogLine]:
        lines = self._log.read_text(errors="replace").splitlines()
        return [RemoteLogLine(snapshot.created_at, line) for line in lines[-2000:]]

    def cancel(self, name: str) -> None:
        self._process.terminate()
        self._process.wait()
