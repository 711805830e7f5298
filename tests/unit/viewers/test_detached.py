"""Finding and signalling detached processes."""

import signal

import psutil

from mldiag.viewers.detached import find_process, send_signal
from mldiag.viewers.instance import DetachedProcess


def test_a_pid_that_another_program_has_taken_gets_no_signal(user):
    other = user.start(["sleep", "600"])
    send_signal(DetachedProcess(other.pid, "mldiag-0123456789abcdef", port=0), signal.SIGSTOP)
    assert psutil.Process(other.pid).status() != psutil.STATUS_STOPPED
    assert find_process(DetachedProcess(other.pid, "mldiag-0123456789abcdef", port=0)) is None
