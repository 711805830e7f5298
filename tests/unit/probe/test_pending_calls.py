"""Calls that one thread runs at the request of another."""

import ctypes  # noqa: F401  # the probe interrupts a thread only if the job has imported it
import threading

import pytest

from mldiag.probe import pending_calls
from mldiag.probe.pending_calls import AtThreadExit, PendingCall


@pytest.fixture(autouse=True)
def leaves_nothing_queued():
    yield
    assert not pending_calls.any_queued()


def on_another_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    while thread.is_alive():
        thread.join(0.001)  # between two waits, this thread can be interrupted


def queue_call(results=(True,), is_safe_point=lambda frame: True, delay=0.0, **options):
    """Returns a call for this thread, the threads that it has run on, and an event that it sets."""
    threads, done, results = [], threading.Event(), iter(results)

    def action():
        threads.append(threading.get_ident())
        done.set()
        return next(results)

    return PendingCall(threading.get_ident(), action, is_safe_point, delay, **options), threads, done


def test_a_call_runs_on_its_own_thread_until_it_says_that_it_is_done():
    _, threads, _ = queue_call(results=[False, True])
    on_another_thread(lambda: pending_calls.run_here(trains=True))
    for _ in range(3):
        pending_calls.run_here()
    assert threads == [threading.get_ident()] * 2


def test_a_call_for_any_trainer_runs_on_the_thread_that_begins_a_step():
    _, threads, _ = queue_call(any_trainer=True)
    on_another_thread(pending_calls.run_here)
    assert threads == []
    on_another_thread(lambda: pending_calls.run_here(trains=True))
    assert len(threads) == 1 and threads != [threading.get_ident()]


def test_the_main_thread_is_interrupted_again_until_it_is_at_a_safe_point():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("this test runner does not use the main thread")
    answers = [True, False, False]
    _, threads, done = queue_call(is_safe_point=lambda frame: answers.pop())
    on_another_thread(lambda: pending_calls.wait_for(done, 60))
    assert (threads, answers) == ([threading.get_ident()], [])


def test_a_call_waits_out_its_delay_and_never_runs_once_it_is_cancelled():
    (call, threads, done), cancelled = queue_call(delay=600), []
    on_another_thread(lambda: cancelled.append(call.wait_or_cancel(done, threading.Event(), 0.03)))
    pending_calls.run_here()
    assert (cancelled, threads, call.take()) == ([True], [], False)


def test_an_action_runs_on_its_thread_as_that_ends():
    threads, done = [], threading.Event()

    def work():
        threads.append(threading.get_ident())
        AtThreadExit(lambda: (threads.append(threading.get_ident()), done.set()))

    on_another_thread(work)
    assert done.wait(60) and threads[0] == threads[1]
