"""Converts and summarises traces in a child process, so that they cost the agent no memory or time."""

from __future__ import annotations

import subprocess
import threading
import time

from mldiag.agent.process.channel import Channel, agent_command, agent_environment

SECONDS_FOR_A_TRACE = 600.0
_NICENESS = 10


class TraceWorker:
    """Reuses one process for many traces. One thread calls ``work``, and any may call ``close``."""

    def __init__(self) -> None:
        self.yields_to_the_job = True
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def work(self, **task: object) -> None:
        """Waits until the task is done or abandoned; its output files tell which. Raises OSError."""
        with self._lock:
            if self._closed:
                return
            if self._process is None or self._process.poll() is not None:
                self._process = self._start()
            process = self._process  # its pipes stay open for as long as we hold it
        assert process.stdin is not None and process.stdout is not None
        channel = Channel(process.stdout.fileno(), process.stdin.fileno())
        channel.send(task)
        deadline = time.monotonic() + SECONDS_FOR_A_TRACE
        while not channel.receive():
            if channel.closed or time.monotonic() > deadline:
                _end(process)
                return
            channel.wait(1.0)

    def close(self) -> None:
        self._closed = True
        self.stop_process()

    def stop_process(self) -> None:
        """Ends the process. The next trace starts another."""
        with self._lock:
            if self._process:
                _end(self._process)
                self._process = None

    def _start(self) -> subprocess.Popen[bytes]:
        niceness = _NICENESS if self.yields_to_the_job else 0
        return subprocess.Popen(
            agent_command("mldiag.agent.ship.trace_worker_process", str(niceness)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=agent_environment(),
            bufsize=0,
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
