import pytest

from mldiag.logs.entries import SEVERITIES
from mldiag.logs.severity import severities


def levels(text):
    return [SEVERITIES[level] for level in severities(("stderr", line) for line in text.split("\n"))]


@pytest.mark.parametrize(
    ("severity", "line"),
    [
        ("debug", "DEBUG:urllib3:starting"),
        ("warning", "WARNING:root:careful"),
        ("error", "2026-01-02 03:04:05,678 - trainer - ERROR - it broke"),
        ("critical", "[2026-01-02 03:04:05,678] [CRITICAL] [engine.py:1] it broke"),
        ("info", "INFO:root:the last ERROR was long ago"),
        ("warning", "[WARNING|trainer.py:123] 2026-01-02 >> careful"),
        ("warning", "2026-01-02T03:04:05Z [warning  ] careful"),
        ("error", 'time="03:04" level=error msg="it broke"'),
        ("warning", "W0102 03:04:05.678901 140 train.py:12] careful"),
        ("error", "E0000 00:00:1700000000.1 12 cuda_dnn.cc:8310] Unable to register"),
        ("error", "[rank0]:[E102 03:04:05.678901 group.cpp:607] a collective timed out"),
        ("critical", "F0102 03:04:05.678901 140 check.cc:1] Check failed"),
        ("info", "I0102 03:04:05.678901 140 train.py:12] ERROR rate 0.1"),
        ("warning", "2026-01-02 03:04:05.678901: W external/xla/service.cc:1] careful"),
        ("error", "[rank1]:[E ProcessGroupNCCL.cpp:563] Watchdog caught a timeout"),
        ("warning", "node:1:2 [0] net.cc:5 NCCL WARN Connection closed"),
        ("warning", "/app/train.py:12: UserWarning: careful"),
        ("warning", "mldiag: warning: the store is slow"),
        ("error", "kernel.cu:3:1: error: expected a name"),
        ("error", "torch.OutOfMemoryError: CUDA out of memory."),
        ("critical", "Fatal Python error: Segmentation fault"),
        ("error", '{"time": 1, "level": "error", "message": "it broke"}'),
        ("warning", '{"severity":"WARNING"}'),
        ("info", '{"message": "ERROR in a message", "error": 0.1}'),
        ("info", " 45%|████▌     | 450/1000 [00:10<00:12, 44.1it/s]"),
        ("info", "validation error: 0.12"),
        ("info", "found no ERROR in the data"),
        ("info", "TF_LOG=ERROR ERROR_RATE=1"),
        ("info", ""),
    ],
)
def test_common_formats_give_a_lines_severity(severity, line):
    assert levels(line) == [severity]


def test_a_traceback_is_an_error_from_its_first_line_to_its_last():
    text = (
        'before\nTraceback (most recent call last):\n  File "a.py", line 1\n    INFO = f()\nOops: no\n  after'
    )
    assert levels(text) == ["info", "error", "error", "error", "error", "info"]


def test_ranks_that_print_in_turns_keep_their_own_tracebacks():
    text = "[rank1]: Traceback (most recent call last):\n[rank0]:   fine\n[rank1]:     f()\n[rank1]: Oops"
    assert levels(text) == ["error", "info", "error", "error"]


def test_a_warning_takes_its_line_of_source_along():
    assert levels("a.py:1: FutureWarning: old\n  warn(text)\n  other") == ["warning", "warning", "info"]
