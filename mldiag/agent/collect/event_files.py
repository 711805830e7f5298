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
    """One event file of the job's, with the rank that writes it, if that is known."""

    path: Path
    shown_in: tuple[str, ...]  # its folder in the run's TensorBoard
    rank: int | None


class EventWriters:
    """Remembers the event writers that the job opened, in the spool, so that ``mldiag sync`` has them."""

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
        """Notes that the user has named this folder, so that all event files below it count."""
        if root in self._found_roots:
            self._found_roots.remove(root)
            self._save()

    def root(self, summary_dir: str | None) -> str | None:
        """Returns the folder that the user named, or else the one that contains all writers' folders."""
        if not self._writers or self._is_named(summary_dir):
            return summary_dir
        root: str = os.path.commonpath([writer["folder"] for writer in self._writers])
        if root not in self._found_roots:
            self._found_roots.append(root)
            self._save()
        return root

    def files(self, root: str, store: str, since: float) -> list[EventFile]:
        """Lists the job's event files. Those last written before ``since`` are an earlier job's."""
        found = self._files_under(Path(root), store) if self._is_named(root) else self._files_of_writers()
        return [file for file in dict.fromkeys(found) if _written_at(file.path) >= since - _CLOCK_SLACK]

    def _is_named(self, root: str | None) -> bool:
        return root is not None and root not in self._found_roots

    def _files_under(self, root: Path, store: str) -> Iterator[EventFile]:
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

    def _files_of_writers(self) -> Iterator[EventFile]:
        """Yields only the known writers' files, because other jobs may write to the same folders."""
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
    """Yields whole records with their framing, and stops at one that is still being written."""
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
