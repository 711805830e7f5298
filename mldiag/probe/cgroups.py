"""Finds a process's cgroups and their memory limits, in v1 and v2."""

from __future__ import annotations

import contextlib
import os
import re
from typing import NamedTuple

_NO_LIMIT = 2**62  # v1 writes "none" as a number near 2**63


class MemoryCgroup(NamedTuple):
    """A memory cgroup, with its limit in bytes."""

    folder: str
    is_v1: bool
    limit: int | None

    def used(self, droppable: tuple[str, ...] = ("inactive_file",)) -> int:
        """Returns the bytes in use without ``droppable`` caches. The default is the kubelet's working set."""
        counters, prefix = read_counters(f"{self.folder}/memory.stat"), "total_" if self.is_v1 else ""
        usage = read_text(f"{self.folder}/memory.{'usage_in_bytes' if self.is_v1 else 'current'}")
        return max(0, int(usage) - sum(counters.get(prefix + name, 0) for name in droppable))

    def oom_kills(self) -> int:
        events = "memory.oom_control" if self.is_v1 else "memory.events"
        return read_counters(f"{self.folder}/{events}").get("oom_kill", 0)


def memory_cgroups(proc: str) -> list[MemoryCgroup]:
    """Returns a process's memory cgroup and its ancestors."""
    folders, is_v1 = group_folders(proc, "memory")
    found = []
    for folder in folders:
        with contextlib.suppress(OSError):
            text = read_text(f"{folder}/memory.{'limit_in_bytes' if is_v1 else 'max'}").strip()
            limit = int(text) if text.isdigit() and int(text) < _NO_LIMIT else None  # v2 writes "max"
            found.append(MemoryCgroup(folder, is_v1, limit))
    return found


def group_folders(proc: str, controller: str) -> tuple[list[str], bool]:
    """Returns the folders of a process's group and its ancestors, and whether they are v1.

    ``proc`` is the process's folder, /proc/PID.
    """
    try:
        groups = [line.split(":", 2) for line in read_text(f"{proc}/cgroup").splitlines()]
        mounts = [line.split() for line in read_text(f"{proc}/mountinfo").splitlines()]
    except OSError:
        return [], False
    v1 = next((path for _, controllers, path in groups if controller in controllers.split(",")), None)
    path = v1 or next((path for number, _, path in groups if number == "0"), None)
    for fields in mounts:
        kind, options = fields[fields.index("-") + 1], fields[-1].split(",")
        if path and (kind == "cgroup" and controller in options if v1 else kind == "cgroup2"):
            root, own = ([part for part in each.split("/") if part] for each in (_unescape(fields[3]), path))
            # A container's mount shows its own group as the top.
            inside = own[len(root) :] if own[: len(root)] == root else []
            mount = _unescape(fields[4])
            return [os.path.join(mount, *inside[:depth]) for depth in range(len(inside), -1, -1)], bool(v1)
    return [], False


def read_counters(path: str) -> dict[str, int]:
    """Returns the number after each line's name, or nothing if the file cannot be read."""
    try:
        return {words[0]: int(words[1]) for words in map(str.split, read_text(path).splitlines())}
    except OSError:
        return {}


def read_text(path: str) -> str:
    with open(path, errors="surrogateescape") as file:
        return file.read()


def _unescape(text: str) -> str:
    """Decodes the octal escapes that mountinfo uses for spaces and the like."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)
