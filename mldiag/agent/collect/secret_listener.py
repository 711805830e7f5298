"""Tells the agent's masker of the secrets that the job's processes send through the spool's named pipe."""

from __future__ import annotations

import threading

from mldiag.agent.process.channel import Channel
from mldiag.model.secrets import Masker


class SecretListener:
    def __init__(self, descriptor: int, masker: Masker) -> None:
        self._pipe, self._masker = Channel(descriptor, descriptor), masker
        self._lock = threading.Lock()

    def catch_up(self) -> None:
        """When it returns, the masker knows all that was sent before, whichever thread has read it."""
        with self._lock:
            self._masker.add(secret for told in self._pipe.receive() for secret in told["secrets"])

    def listen(self) -> None:
        """Keeps the pipe empty: a job never waits for room in it, and hundreds of its processes may write."""
        while not self._pipe.closed:
            self._pipe.wait(60)
            self.catch_up()
