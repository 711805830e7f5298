"""Chrome traces in Kineto's shape, with known contents. Times are in microseconds."""

import json

from mldiag.analysis.traces.conversion import convert
from mldiag.analysis.traces.summary import summarize, summarize_chrome_trace

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"
H100 = [{"id": 0, "name": "NVIDIA H100", "computeMajor": 9}]


def span(name, ts, dur, cat="cpu_op", tid=1, pid=100, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def annotation(name, ts, dur, **more):
    return span(name, ts, dur, "user_annotation", **more)


def step(number, ts, dur, **more):
    return annotation(f"ProfilerStep#{number}", ts, dur, **more)


def frame(name, ts, dur):
    return span(name, ts, dur, "python_function")


def wait(ts, dur):
    return span("cudaStreamSynchronize", ts, dur, "cuda_runtime")


def loop(length, one_step, steps=3):
    """Steps of this length. ``one_step`` is given the time at which one starts, and returns its events."""
    starts = [length * (number + 1) for number in range(steps)]
    return [event for at in starts for event in (step(at // length, at, length), *one_step(at))]


def launched(operation, ts, kernel, kernel_ts, kernel_dur, cat="kernel", gpu=0, stream=7, tid=1, **args):
    """An operation, its call to CUDA, and what that runs on the GPU."""
    ids = {"External id": ts, "correlation": ts}
    return [
        span(operation, ts, 10, tid=tid, **{"External id": ts}),
        span("cudaLaunchKernel", ts + 2, 5, "cuda_runtime", tid=tid, **ids),
        span(kernel, kernel_ts, kernel_dur, cat, tid=stream, pid=gpu, **ids, **args),
    ]


def converted(folder, events, **heading):
    """Converts a list of events, or a file's bytes, and returns the path of the result."""
    source, target = folder / "a.pt.trace.json", folder / "session/host.xplane.pb"
    whole = isinstance(events, bytes)
    source.write_bytes(events if whole else json.dumps({**heading, "traceEvents": events}, indent=1).encode())
    convert(source, target, "host")
    return target


def torch_summary(folder, events, **heading):
    """Summarises the events, and checks that their conversion has the same summary."""
    of_the_conversion = summarize(converted(folder, events, **heading), "host", 0)
    summary = summarize_chrome_trace(folder / "a.pt.trace.json", "host", 0)
    assert summary == of_the_conversion
    return summary


def xprof_tool(xplane, tool):
    """Returns the data from which XProf draws that tool's page."""
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

    return json.loads(
        xspace_to_tool_data([str(xplane)], tool, {"use_saved_result": False, "hosts": ["host"]})[0]
    )


def rows(table):
    names = [column["id"] for column in table["cols"]]
    return [{name: cell["v"] for name, cell in zip(names, row["c"], strict=False)} for row in table["rows"]]
