import time

import pytest

from mldiag.index import run_index


class Clock:
    """A clock that barely moves unless a test advances it, however loaded the machine is."""

    def __init__(self):
        self._now = time.time()

    def read(self):
        self._now += 0.001
        return self._now

    def advance(self, seconds):
        self._now += seconds


@pytest.fixture
def clock(monkeypatch):
    """Replaces the time, and makes each list wait until its update of the index is complete."""
    clock = Clock()
    monkeypatch.setattr(time, "time", clock.read)
    monkeypatch.setattr(run_index, "UPDATE_WAIT", 120)
    return clock
