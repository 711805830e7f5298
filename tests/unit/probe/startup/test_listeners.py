"""Real processes come and go, and the lock file tells which of them listen."""

import contextlib
import os
import subprocess
import sys

import pytest

from mldiag.probe.startup.listeners import Listeners

PROCESS = """
import os, sys
from mldiag.probe.startup.listeners import Listeners
listeners = Listeners.of(sys.argv[1])
listeners.join("first")
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def started():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", PROCESS, tmp_path], **pipes)
            )
            run(process, "pass")
            return process

        yield started


@pytest.fixture
def listeners(tmp_path):
    with contextlib.closing(Listeners(str(tmp_path))) as opened:
        yield opened


def run(process, code):
    print(code, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def test_the_listeners_are_known_by_their_ids(start, listeners):
    assert listeners.ids() == set() and not listeners.any_besides([])
    pids = {start().pid for _ in range(3)}
    assert listeners.ids() == pids and not listeners.any_besides(pids)
    assert all(listeners.any_besides(pids - {pid}) for pid in pids)


def test_a_process_that_asks_does_not_find_itself_and_stays_a_listener(start, listeners):
    process = start()
    assert run(process, "print(listeners.any_besides([]), end='')") == "False"
    assert listeners.ids() == {process.pid}


def test_a_process_listens_until_its_last_part_leaves(start, listeners):
    process = start()
    run(process, "listeners.join('second'); listeners.leave('first')")
    assert listeners.ids() == {process.pid}
    run(process, "listeners.leave('second')")
    assert listeners.ids() == set()


def test_a_killed_process_and_one_that_runs_another_program_no_longer_listen(start, listeners):
    killed, replaced = start(), start()
    killed.kill()
    killed.wait()
    run(replaced, "os.execvp('sh', ['sh', '-c', 'echo; cat'])")
    assert replaced.poll() is None and listeners.ids() == set()


def test_a_fork_listens_only_once_it_joins_and_leaves_its_parent_listening(start, listeners):
    parent = start()
    child = int(run(parent, "os.fork() and os._exit(os.wait()[1]); print(os.getpid(), end='')"))
    assert listeners.ids() == {parent.pid}
    run(parent, "listeners.join('of the fork')")
    assert listeners.ids() == {parent.pid, child}
    run(parent, "listeners.leave('of the fork')")
    assert listeners.ids() == {parent.pid}


def test_the_jobs_file_is_left_alone_if_it_has_taken_the_number(start, tmp_path):
    process = start()
    run(process, f"os.closerange(3, 50); own = os.open({str(tmp_path / 'own')!r}, os.O_RDWR | os.O_CREAT)")
    run(process, "listeners.any_besides([77]); listeners.leave('first'); os.write(own, b'text')")
    assert (tmp_path / "own").read_bytes() == b"text"


def test_a_spool_that_has_gone_has_no_listeners(tmp_path):
    listeners = Listeners(os.path.join(tmp_path, "gone"))
    listeners.join("first")
    assert listeners.ids() == set()
