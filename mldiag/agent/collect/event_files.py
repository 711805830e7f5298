"""Finds the TensorBoard event files that a job writes, and reads whole records from them."""

from __future__ import annotations

import contextlib
import json
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mldiag.store.backends.files import write_bytes
from mldiag.store.formats.layout import RUNS

WRITERS_FILE = "summary_writers.json"
_RECORD_HEAD = struct.Struct("<Q4x")  # the payload's size, and that number's checksum
_RECORD_CHECKSUM = 4
_MAX_DEPTH = 6
_CLOCK_SLACK = 0.05  # file times come from a coarser clock


class EventFile(NamedTuple):
    path: Path
    shown_in: tuple[str, ...]  # its folder in the run's TensorBoard
    rank: int | None


class Writers:
    """The writers that the job's processes opened, kept in the spool for the shipper and for sync."""

    def __init__(self, spool: Path) -> None:
        self._file = spool / WRITERS_FILE
        self._writers: list[dict[str, Any]] = []
        self._found_roots: list[str] = []
        with contextlib.suppress(OSError):
            self._writers, self._found_roots = json.loads(self._file.read_bytes())

    def add(self, note: dict[str, Any]) -> None:
        writer = {key: note[key] for key in ("folder", "mark", "rank", "directory")}
        if writer not in self._writers:
            self._writers = [*self._writers, writer]
            self._save()

    def name(self, root: str) -> None:
        if root in self._found_roots:
            self._found_roots.remove(root)
            self._save()

    def root(self, summary_dir: str | None) -> str | None:
        """The named folder, or else the one that holds all the writers' folders."""
        if not self._writers or self._is_named(summary_dir):
            return summary_dir
        root: str = os.path.commonpath([writer["folder"] for writer in self._writers])
        if root not in self._found_roots:
            self._found_roots.append(root)
            self._save()
        return root

    def files(self, root: str, store: str, since: float) -> list[EventFile]:
        """Files that were last written before ``since`` are an earlier job's."""
        found = self._under(Path(root), store) if self._is_named(root) else self._of_writers()
        return [file for file in dict.fromkeys(found) if _written_at(file.path) >= since - _CLOCK_SLACK]

    def _is_named(self, root: str | None) -> bool:
        return root is not None and root not in self._found_roots

    def _under(self, root: Path, store: str) -> Iterator[EventFile]:
        for folder, subfolders, names in os.walk(root):
            parts = Path(folder).relative_to(root).parts
            # A store below the root holds our own copies, which would be copied again without end.
            others = [name for name in subfolders if os.path.join(folder, name) != f"{store}/{RUNS}"]
            subfolders[:] = sorted(others) if len(parts) < _MAX_DEPTH else []
            for name in sorted(filter(_is_event_file, names)):
                real = os.path.realpath(folder)
                here = (writer for writer in self._writers if writer["folder"] == real)
                rank = next((writer["rank"] for writer in here if writer["mark"] in name), None)
                yield EventFile(Path(real, name), parts, rank)

    def _of_writers(self) -> Iterator[EventFile]:
        """Only their own files: other jobs may be writing to the same folders."""
        listings: dict[Path, list[str]] = {}
        for writer in self._writers:
            folder = Path(writer["folder"])
            inside = folder.is_relative_to(writer["directory"])
            shown_in = folder.relative_to(writer["directory"]).parts if inside else folder.parts[1:]
            with contextlib.suppress(OSError):
                if folder not in listings:
                    listings[folder] = sorted(filter(_is_event_file, os.listdir(folder)))
                for name in listings[folder]:
                    if writer["mark"] in name:
                        yield EventFile(folder / name, shown_in[-_MAX_DEPTH:], writer["rank"])

    def _save(self) -> None:
        with contextlib.suppress(OSError):
            write_bytes(self._file, json.dumps([self._writers, self._found_roots]).encode())


def _is_event_file(name: str) -> bool:
    return ".tfevents." in name


def _written_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def read_records(path: Path, offset: int, about_bytes: int) -> Iterator[bytes]:
    """Whole records with their framing: the script may be in the middle of one."""
    with contextlib.suppress(OSError, struct.error):  # the script has removed or replaced it
        size = path.stat().st_size
        if size <= offset:
            return
        with path.open("rb") as file:
            at = file.seek(offset)
            while at - offset < about_bytes and at + _RECORD_HEAD.size <= size:
                head = file.read(_RECORD_HEAD.size)
                length = _RECORD_HEAD.unpack(head)[0] + _RECORD_CHECKSUM
                at += len(head) + length
                if at > size or len(rest := file.read(length)) < length:
                    return
                yield head + rest
