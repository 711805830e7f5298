"""Looks at live processes, any of which may end while a test looks."""

import contextlib

import psutil


def answers(question, processes):
    """Calls a function for each process, skipping those that have ended meanwhile."""
    found = {}
    for process in processes:
        # The files in /proc of a process that is ending belong to root.
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            found[process] = question(process)
    return found


def marked(mark):
    """The live processes that have this value of ``MARK`` in their environment."""
    return [
        process
        for process in psutil.process_iter(["environ", "status"])
        if (process.info["environ"] or {}).get("MARK") == mark
        if process.info["status"] != psutil.STATUS_ZOMBIE
    ]
