"""Finds a task's child runs in a store, and names their curves within the task's TensorBoard."""

from __future__ import annotations

import re
from collections.abc import Iterable

from mldiag.store.records import Status


def child_ids(writers: Iterable[Status]) -> list[str]:
    """Of all these attempts and hosts, each once."""
    return list(dict.fromkeys(child for status in writers for child in status.children))


def in_parent(path: str, child: Status) -> str:
    """Where a child's event file lies in its parent's folder. Both paths begin with the attempt's folder."""
    attempt, _, rest = path.partition("/")
    readable = re.sub(r"[^A-Za-z0-9_.=]+", "-", child.name)[-80:].strip("-.")
    return f"{attempt}/{readable or 'run'}.{child.run_id[:6]}/{rest}"
