"""Encodes the arguments of a Chrome trace's events as the stats that XProf shows."""

from __future__ import annotations

import marshal
from collections.abc import Iterable
from typing import Any

from mldiag.analysis.traces.xplane_writer import XPlaneWriter

# These differ from one event to the next.
_NUMBERING = ("Ev Idx", "External id", "correlation", "Sequence number", "Record function id")
_BOOKKEEPING = frozenset(
    {
        *_NUMBERING,
        *("Fwd thread id", "Python id", "Python parent id", "Python module id", "Python thread"),
        *("cbid", "device", "context", "stream", "queued"),
    }
)
_LAUNCH_ARGUMENTS = {
    "registers per thread": "regs",
    "shared memory": "static_shared",  # Kineto gives the sum of static and dynamic
    "grid": "grid",
    "block": "block",
    "est. achieved occupancy %": "occ_pct",
}
_SIZE_STATS = {"gpu_memcpy": "memcpy_details", "gpu_memset": "Memset_details"}
_LONGEST_ARGUMENT = 2000
_CACHED_BYTES = 4_000_000


class EncodedArguments:
    """Encodes each distinct set of arguments once, since every step repeats those of the step before."""

    def __init__(self) -> None:
        self._known: dict[tuple[XPlaneWriter, str], dict[bytes, bytes]] = {}
        self._stats: dict[tuple[XPlaneWriter, str, object], bytes] = {}
        self._size = 0

    def of(self, plane: XPlaneWriter, category: str, events: Iterable[dict[str, Any]]) -> list[bytes]:
        """Returns the stats for each event's arguments, from which it may remove Kineto's numbering."""
        if self._size > _CACHED_BYTES:
            self._known, self._stats, self._size = {}, {}, 0
        known = self._known.setdefault((plane, category), {})
        has_details, is_bare = category == "kernel" or category in _SIZE_STATS, _BOOKKEEPING.issuperset

        def encoded(arguments: dict[str, Any]) -> bytes:
            for name in _NUMBERING:
                arguments.pop(name, None)
            key = marshal.dumps(arguments, 2)  # later versions depend on which objects are shared
            if (stats := known.get(key)) is None:
                stats = known[key] = self._encode(plane, category, arguments)
                self._size += len(key) + len(stats)
            return stats

        return [encoded(each) if has_details or not is_bare(each) else b"" for each in events]

    def _encode(self, plane: XPlaneWriter, category: str, arguments: dict[str, Any]) -> bytes:
        stats, figures = [], []
        for name, value in arguments.items():
            if name not in _BOOKKEEPING:
                value = value if type(value) in (int, float) else str(value)[:_LONGEST_ARGUMENT]
                key = (plane, name, value)
                stats.append(self._stats.get(key) or self._stats.setdefault(key, plane.stat(name, value)))
                if name in _LAUNCH_ARGUMENTS:
                    figures.append(f"{_LAUNCH_ARGUMENTS[name]}:{str(value).strip('[]').replace(' ', '')}")
        if category == "kernel":
            stats.append(plane.stat("kernel_details", " ".join(figures) or "unknown"))
        elif category in _SIZE_STATS:
            stats.append(plane.stat(_SIZE_STATS[category], f"num_bytes:{arguments.get('bytes', 0)}"))
        return b"".join(stats)
