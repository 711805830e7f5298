"""The CUDA paths against a simulated stream. The folder gpu has the same cases for a real GPU."""

import statistics

import pytest

from tests.support.user import warnings_in

# A stream on which each step takes 50 ms. Like the real one, it refuses a wait from a thread that has not
# relaxed its capture mode while a graph is being captured.
STREAM = """
    import contextlib, ctypes, threading, types
    stream = types.SimpleNamespace(busy_until=0.0, capturing=False, relaxed=set(), aborted=False)

    class Event:
        def __init__(self, blocking): pass
        def record(self, on=None): self.at = stream.busy_until
        def synchronize(self):
            time.sleep(max(0, self.at - time.monotonic()))
            stream.aborted |= stream.capturing and threading.get_ident() not in stream.relaxed

    def exchange(mode):
        if mode._obj.value == 2: stream.relaxed.add(threading.get_ident())
        return 0

    ctypes.CDLL = lambda name, mode: {"libcuda.so.1": {"cuThreadExchangeStreamCaptureMode": exchange}}[name]
    cuda = types.SimpleNamespace(
        Event=Event, is_initialized=lambda: True, current_device=lambda: 0, device=contextlib.nullcontext,
        is_current_stream_capturing=lambda: stream.capturing,
    )
    _C = types.SimpleNamespace(_cuda_hasPrimaryContext=lambda device: True)
    sys.modules["torch"] = types.SimpleNamespace(cuda=cuda, _C=_C)
    sys.modules["mldiag.probe.devices.cuda"].started = True

    def train():
        stream.busy_until = max(stream.busy_until, time.monotonic()) + 0.05
"""


def test_a_loop_that_records_no_device_value_is_timed_on_the_gpu_and_a_graphs_capture_survives(user):
    loop = """
        for step in mldiag.steps(range(20)):
            train()
        stream.capturing = True
        time.sleep(max(0, stream.busy_until - time.monotonic()) + 0.5)
        print(stream.aborted, len(stream.relaxed))
    """
    done = user.run(user.script(STREAM, loop))
    step_time = user.latest().series("step_time")
    assert (done.stdout, warnings_in(done.stderr)) == ("False 1\n", [])
    assert (step_time.steps, set(step_time.timing)) == (list(range(20)), {"device"})
    assert statistics.mean(step_time.values) == pytest.approx(0.05, rel=0.3)
