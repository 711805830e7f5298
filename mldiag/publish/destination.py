"""What a console is given, and what the consoles share."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mldiag.analysis.traces.stored import fetch_xplane
from mldiag.model.errors import SettingError
from mldiag.publish.google.rest import Google
from mldiag.settings import Settings
from mldiag.store.backends.files import Files
from mldiag.store.formats.records import Status
from mldiag.store.formats.trace_summaries import XPLANE, TraceFiles
from mldiag.store.run_files import RunFiles


class Point(NamedTuple):
    name: str
    step: int  # its position, as on a chart
    time: float
    value: float
    id: str  # the same whenever this point is sent


class Destination:
    """Methods raise MLDiagError, and are then called again with the same."""

    title = ""
    points_of_a_chunk = 100  # of one series; more are thinned evenly
    points_of_a_request = 1000

    def __init__(self, settings: Settings, google: Google) -> None:
        self.settings, self.google = settings, google

    @property
    def project(self) -> str:
        if project := self.settings.google_project or self.google.default_project:
            return project
        raise SettingError("The credentials name no project. Set google_project.")

    def url(self, status: Status) -> str:
        raise NotImplementedError

    def add_points(self, status: Status, points: Sequence[Point]) -> None:
        raise NotImplementedError

    def update(self, source: RunFiles, status: Status) -> None:
        """All but points. It is called again and again, mostly with nothing new."""


def leads(status: Status) -> bool:
    return not status.ranks or 0 in status.ranks


def copy_traces(source: RunFiles, status: Status, session: str, targets: Sequence[tuple[Files, str]]) -> None:
    """This host's, in the form that XProf reads, into each of these folders."""
    for capture in status.captures:
        if capture.session == session and capture.state == "done":
            stored = TraceFiles(source, status.attempt, session, status.host, capture.rank, capture.profiler)
            with tempfile.TemporaryDirectory(prefix="mldiag-") as folder:
                path = Path(folder, stored.stem + XPLANE)
                fetch_xplane(stored, path)
                for files, target in targets:
                    files.upload(path, f"{target}/{path.name}")
