"""Finds a process's cgroups, in v1 and v2."""

from __future__ import annotations

import os
import re


def group_folders(proc: str, controller: str) -> tuple[list[str], bool]:
    """Returns the folders of a process's group and its ancestors, and whether they are v1.

    ``proc`` is the process's folder, /proc/PID.
    """
    try:
        groups = [line.split(":", 2) for line in _lines(f"{proc}/cgroup")]
        mounts = [line.split() for line in _lines(f"{proc}/mountinfo")]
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


def _lines(path: str) -> list[str]:
    with open(path, errors="surrogateescape") as file:
        return file.read().splitlines()


def _unescape(text: str) -> str:
    """Decodes the octal escapes that mountinfo uses for spaces and the like."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)
