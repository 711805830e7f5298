"""Locates one rank's files in a profile session, and decodes its trace summary."""

from __future__ import annotations

import contextlib
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from mldiag.model.errors import StoreError
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.formats.layout import profile_host
from mldiag.store.formats.records import parsed

if TYPE_CHECKING:
    from mldiag.store.profiles import Part, Profile
    from mldiag.store.run_files import RunFiles

# File suffixes. The stem is ``layout.profile_host``.
XPLANE, CHROME_TRACE, STACKS, SUMMARY = ".xplane.pb", ".trace.json.gz", ".stacks.txt", ".summary.json"


@dataclasses.dataclass(frozen=True)
class TraceFiles:
    """The stored files of one rank in one profile session."""

    source: RunFiles
    attempt: str
    session: str
    host: str
    rank: int
    profiler: str | None

    @property
    def stem(self) -> str:
        return profile_host(self.host, self.rank)

    def path(self, suffix: str) -> str:
        return f"{self.source.layout.session(self.attempt, self.session)}/{self.stem}{suffix}"

    def download(self, suffix: str, target: Path) -> None:
        self.source.files.download(self.path(suffix), target)

    def summary(self) -> TraceSummary | None:
        """Returns the summary that the agent stored, if there is one."""
        data = self.source.files.read_if_exists(self.path(SUMMARY))
        return decode_summary(data) if data else None


def trace_files(source: RunFiles, profile: Profile) -> list[TraceFiles]:
    """Returns the files of each rank that has stored its capture, the lowest rank first."""
    return [
        TraceFiles(source, profile.attempt, profile.id, part.host, part.rank, part.profiler)
        for part in profile.parts
        if part.state == "done" and part.rank is not None
    ]


def stacks_address(profile: Profile, part: Part) -> str | None:
    if not (part.has_stacks and part.state == "done" and part.rank is not None):
        return None
    return f"{profile.path}/{profile_host(part.host, part.rank)}{STACKS}"


def decode_summary(data: bytes) -> TraceSummary | None:
    """Parses a stored summary. Returns None for a damaged or newer one, which can be computed again."""
    with contextlib.suppress(StoreError), parsed(data) as fields:
        return TraceSummary.from_json(fields)
    return None
