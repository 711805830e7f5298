"""What the benchmark needs to know about a tool."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.workload import Point

Record = Callable[[dict[str, float], int], None]


@dataclasses.dataclass(frozen=True)
class Tool:
    name: str
    distribution: str
    package_import: str
    recording: Callable[[Path], AbstractContextManager[Record]]  # a run that stores in this folder
    read: Callable[[Path], Iterable[Point]]
    recording_import: str | None = None  # where importing the package is not enough to record
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)  # values may hold {folder}
