import asyncio
import threading

import pytest

from mldiag.console.rendering import Notice
from mldiag.console.single_flight import SingleFlight
from mldiag.model.errors import StoreError


def test_slow_work_is_announced_and_the_next_request_learns_how_it_ended():
    single_flight, calls, released = SingleFlight(seconds=0.05), [], threading.Event()

    def work():
        calls.append(threading.current_thread())
        released.wait()
        raise StoreError("timed out")

    async def requests():
        for _ in range(2):
            with pytest.raises(Notice) as waiting:
                await single_flight.wait("key", "Reading the store", work)
            assert (waiting.value.title, waiting.value.refresh) == ("Reading the store", 1)
        released.set()
        calls[0].join()
        with pytest.raises(StoreError, match="timed out"):
            await single_flight.wait("key", "Reading the store", work)

    asyncio.run(requests())
    assert len(calls) == 1
