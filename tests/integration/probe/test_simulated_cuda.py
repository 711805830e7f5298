"""The CUDA paths against a simulated stream. tests/gpu has the same cases for a real GPU."""

import statistics

import pytest

import mldiag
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
    def query():
        stream.aborted |= stream.capturing and threading.get_ident() not in stream.relaxed
        return time.monotonic() >= stream.busy_until

    stream.device, stream.query = 0, query
    cuda = types.SimpleNamespace(
        device_count=lambda: 1, default_stream=lambda _: stream, current_stream=lambda _: stream,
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
    assert (done.stdout, warnings_in(done.stderr)) == ("False 2\n", [])
    assert (step_time.steps, set(step_time.timing)) == (list(range(20)), {"device"})
    assert statistics.mean(step_time.values) == pytest.approx(0.05, rel=0.3)


@pytest.mark.parametrize(("host_seconds", "kinds"), [(0.02, []), (0.15, ["python"])])
def test_only_the_hosts_work_that_the_gpu_does_not_hide_is_a_finding(user, host_seconds, kinds):
    loop = f"""
        def summarize(): time.sleep({host_seconds})
        for step in mldiag.steps(range(15)):
            train()
            summarize()
            if step % 5 == 4: time.sleep(max(0, stream.busy_until - time.monotonic()))
    """
    user.run(user.script(STREAM, loop))
    found = mldiag.explain(user.latest())
    assert found.ranks[0].hidden["python"] > 0.01
    assert [finding.kind for finding in found.findings] == kinds
