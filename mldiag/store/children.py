"""Names a child run's curves within its parent's TensorBoard."""

from __future__ import annotations

import re

from mldiag.store.records import Status


def label_of(child: Status) -> str:
    readable = re.sub(r"[^A-Za-z0-9_.=]+", "-", child.name)[-80:].strip("-.")
    return f"{readable or 'run'}.{child.run_id[:6]}"


def in_parent(path: str, label: str) -> str:
    """Where a child's event file or folder lies in its parent's. Both paths begin with the attempt's."""
    attempt, slash, rest = path.partition("/")
    return f"{attempt}/{label}{slash}{rest}"
