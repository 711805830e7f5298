"""The program that converts and summarises traces for ``trace_worker``."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mldiag.analysis.traces.errors import TraceError
from mldiag.analysis.traces.summary import convert_and_summarize, summarize, summarize_chrome_trace
from mldiag.store.backends.files import write_bytes
from mldiag.store.formats.records import encode


def main(arguments: Sequence[str]) -> None:
    # A group of its own keeps the job's signals away. A session would also escape the job's share of the
    # processor, and with it the low priority.
    os.setpgid(0, 0)
    with contextlib.suppress(OSError):
        os.nice(int(arguments[0]))
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # the OOM killer should pick us, not the job
    tasks: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(tasks,), daemon=True).start()
    while True:
        task = tasks.get()
        with contextlib.suppress(Exception):  # a reader of the run tries again, and sees the error
            _run_task(**task)
        os.write(sys.stdout.fileno(), b"{}\n")


def _listen(tasks: queue.SimpleQueue[dict[str, Any]]) -> None:
    """Reads tasks, and exits at once when the agent's pipe closes, even in the middle of a trace."""
    try:
        for line in sys.stdin.buffer:
            tasks.put(json.loads(line))
    finally:
        os._exit(0)


def _run_task(chrome_trace: str | None, xplane: str, summary: str, host: str, rank: int, stem: str) -> None:
    if chrome_trace is None:
        found = summarize(Path(xplane), host, rank)
    else:
        try:
            found = convert_and_summarize(Path(chrome_trace), Path(xplane), stem, host, rank)
        except (
            TraceError,
            OSError,
        ):  # a trace that is too large for XProf or for the disk still has a summary
            found = summarize_chrome_trace(Path(chrome_trace), host, rank)
    write_bytes(Path(summary), encode(found))
