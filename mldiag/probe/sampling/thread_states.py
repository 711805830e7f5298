"""Asks Linux whether a thread runs or sleeps, which its Python stack does not show."""

from __future__ import annotations

import os

_MOST_THREADS = 64


def is_asleep(thread: int | str) -> bool | None:
    """Takes a native thread id of this process. Returns None where the system does not tell."""
    state = _name_and_state(thread)[1]
    return state != b"R" if state else None


def all_asleep(name: bytes) -> bool:
    """Whether there are threads whose name begins with ``name``, and all of them sleep."""
    try:
        threads = os.listdir("/proc/self/task")
    except OSError:
        return False
    found = False
    for own_name, state in map(_name_and_state, threads if len(threads) <= _MOST_THREADS else ()):
        if own_name.startswith(name):
            if state == b"R":
                return False
            found = True
    return found


def _name_and_state(thread: int | str) -> tuple[bytes, bytes]:
    try:
        with open(f"/proc/self/task/{thread}/stat", "rb", buffering=0) as file:
            head, _, rest = file.read(64).rpartition(b") ")
    except OSError:
        return b"", b""
    return head.partition(b"(")[2], rest[:1]
