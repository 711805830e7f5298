"""Looks at live processes, any of which may end while a test looks."""

import contextlib

import psutil


def answers(question, processes):
    """Each process's answer. The agent's `git` and the like are listed one moment and gone the next."""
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
