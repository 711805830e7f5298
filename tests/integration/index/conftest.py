import time

import pytest

from mldiag.index import run_index


class Clock:
    """Stands nearly still unless a test moves it, however loaded the machine is."""

    def __init__(self):
        self._now = time.time()

    def read(self):
        self._now += 0.001
        return self._now

    def advance(self, seconds):
        self._now += seconds


@pytest.fixture
def clock(monkeypatch):
    """With it, each list also waits until its look at the store is through."""
    clock = Clock()
    monkeypatch.setattr(time, "time", clock.read)
    monkeypatch.setattr(run_index, "UPDATE_WAIT", 120)
    return clock
