"""Builds the support bundle: one zip file of a run that can be read offline.

Everything is masked again, with the secrets that this process knows and that any of the attempts reveals.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mldiag import __version__
from mldiag.analysis.diagnosis.stored import attempt_verdict
from mldiag.analysis.findings.explanation import Explanation
from mldiag.analysis.findings.stored import explain_run
from mldiag.export.formats import FORMATS, StreamBuffer
from mldiag.export.report import report
from mldiag.export.tables import Selection, points_table
from mldiag.model import jsontext
from mldiag.model.causes import Verdict
from mldiag.model.identity import path_key
from mldiag.model.links import run_links
from mldiag.model.names import PART_PREFIX, SYSTEM_PREFIX
from mldiag.model.secrets import Masker
from mldiag.model.states import Outcome, describe_outcome
from mldiag.store.attempts import Attempt
from mldiag.store.backends.files import Files
from mldiag.store.formats.trace_summaries import STACKS
from mldiag.store.profiles import Profile
from mldiag.store.read.follow import in_batches
from mldiag.store.run import Run, attempts_across
from mldiag.store.snapshot import snapshot

_LINES_AT_A_TIME = 2000
_COPY_BYTES = 1 << 20


class BundleFile(NamedTuple):
    """One file in a bundle. ``holds`` describes it, and ``content`` produces it on demand."""

    name: str
    holds: str
    content: Callable[[], Iterable[bytes]]


class Bundle:
    """A run's support bundle. ``runs`` has the run from each store that holds part of it."""

    def __init__(self, runs: Sequence[Run], console_url: str | None, traces: bool = False) -> None:
        self._runs, self._attempts = runs, attempts_across(runs)
        self._run = self._attempts[-1][0]
        self._infos = {s.writer: run.source.info(s) for run in runs for s in run.writers()}
        self._last_info = self._run.info(self._attempts[-1][1].id)
        self._masker = Masker()
        self._masker.learn_environment(os.environ)
        for info in self._infos.values():
            self._masker.add(info.leaked)
            self._masker.learn_config(info.config)
            self._masker.learn_command(info.environment.get("command", ()))
        self._url = run_links(console_url, self._run.id).diagnostics
        self.file_name = f"mldiag-{path_key(self._run.id)}.zip"
        self._with_traces = traces
        system, metrics = (functools.partial(self._points, system=each) for each in (True, False))
        self.parts = [
            BundleFile(
                "report.html",
                "One page: the verdict, its evidence in the log, findings, attempts and charts",
                self._html,
            ),
            BundleFile("error.txt", "The run's URL, and each attempt's error and verdict", self._error),
            BundleFile(
                "training_config.json", "The config, command, packages, flags and devices", self._config
            ),
            BundleFile(
                "job_state.json", "Attempts, hosts, events, profiles, verdicts and findings", self._state
            ),
            BundleFile(
                "system_metrics.csv",
                "CPU, memory, disks, network, accelerators and the parts of a step",
                system,
            ),
            BundleFile("metrics.csv", "What the job recorded", metrics),
            *self._parts_of_attempts(),
        ]

    def contents(self) -> list[str]:
        """Returns the lines that tell the user what the bundle holds."""
        width = max(len(part.name) for part in self.parts) + 2
        traces = "In traces, only known values are." if self._with_traces else "Traces are left out."
        return [
            f"The bundle of run {self._run.id} holds:",
            *(f"  {part.name:<{width}}{part.holds}" for part in self.parts),
            f"Secrets that mldiag recognises are masked. {traces} Logs may hold your data.",
        ]

    def zipped(self) -> Iterator[bytes]:
        """Yields the zip file in pieces, as it is written."""
        out = StreamBuffer()
        listing = BundleFile("CONTENTS.txt", "", lambda: self._text("\n".join(self.contents())))
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            for part in (listing, *self.parts):
                entry = zipfile.ZipInfo(part.name, time.localtime()[:6])
                entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
                with archive.open(entry, "w", force_zip64=True) as file:
                    for piece in part.content():
                        file.write(piece)
                        yield out.drain()
        yield out.drain()

    @functools.cached_property
    def _snapshot(self) -> Run:
        return snapshot(self._runs)

    @functools.cached_property
    def _verdicts(self) -> dict[str, Verdict | None]:
        return {attempt.id: attempt_verdict(run, attempt) for run, attempt in self._attempts}

    @functools.cached_property
    def _explanation(self) -> Explanation:
        """Why the run is slow, from the last attempt that has measurements: a retry may have made no step."""
        found = (explain_run(run, attempt.id) for run, attempt in reversed(self._attempts))
        return next((each for each in found if each.source or each.findings), Explanation())

    def _parts_of_attempts(self) -> Iterator[BundleFile]:
        for number, (run, attempt) in enumerate(self._attempts, 1):
            for described in filter(None, (self._infos[s.writer].cloud_job for s in run.writers(attempt.id))):
                content = functools.partial(self._json, self._masker.data(described))
                yield BundleFile(
                    f"cloud_job/attempt-{number}.json", "The cloud job's spec and state", content
                )
            for host in attempt.hosts:
                stem = f"attempt-{number}/{path_key(self._masker.text(host.name))}"
                ranks = f" (ranks {', '.join(map(str, host.ranks))})" if len(host.ranks) > 1 else ""
                log = functools.partial(self._log, run, attempt, host.name)
                yield BundleFile(f"logs/{stem}.log", f"The host's output{ranks}", log)
                writers = run.writers(attempt.id, host.name)
                dumps = [dump for status in writers for dump in self._infos[status.writer].stacks]
                if dumps:
                    text = "\n".join(f"== {dump.reason}, {_date(dump.time)}\n{dump.text}" for dump in dumps)
                    content = functools.partial(self._text, text)
                    yield BundleFile(f"stacks/{stem}.txt", "Stacks of a hang or crash", content)
            yield from self._parts_of_profiles(run, attempt, number)

    def _parts_of_profiles(self, run: Run, attempt: Attempt, number: int) -> Iterator[BundleFile]:
        files = run.source.files
        for profile in (each for each in run.profiles if each.attempt == attempt.id and each.path):
            folder = run.source.layout.session(attempt.id, profile.id)
            for name in files.names(folder):
                within, path = f"attempt-{number}/{profile.id}/{name}", f"{folder}/{name}"
                if name.endswith(STACKS):
                    stacks = functools.partial(self._stored_text, files, path)
                    yield BundleFile(f"stacks/{within}", "Stacks of a capture", stacks)
                elif self._with_traces:
                    trace = functools.partial(_copy, files, path)
                    yield BundleFile(f"traces/{within}", "A file of a profile session", trace)

    def _text(self, text: str) -> list[bytes]:
        return [self._masker.text(text).encode(errors="backslashreplace") + b"\n"]

    def _stored_text(self, files: Files, path: str) -> list[bytes]:
        return self._text(files.read(path).decode(errors="replace"))

    def _json(self, data: dict[str, Any]) -> list[bytes]:
        return [jsontext.dumps(data, indent=2).encode() + b"\n"]

    def _log(self, run: Run, attempt: Attempt, host: str) -> Iterator[bytes]:
        for batch in in_batches(run.logs(attempt=attempt.id, host=host), _LINES_AT_A_TIME):
            yield from self._text("\n".join(f"{_date(line.time)} {line.text}" for line in batch))

    def _points(self, system: bool) -> Iterator[bytes]:
        names = tuple(
            name
            for name in self._snapshot.metric_names()
            if name.startswith((SYSTEM_PREFIX, PART_PREFIX)) == system
        )
        table = points_table([self._snapshot] if names else [], Selection(names), lambda _: None)
        for piece in FORMATS["csv"].encode(table):
            yield self._masker.known(piece.decode(errors="replace")).encode()

    def _error(self) -> list[bytes]:
        lines = [f"Run {self._run.id} ({self._run.name}): {self._url}"]
        for number, (_, attempt) in enumerate(self._attempts, 1):
            verdict = self._verdicts[attempt.id]
            outcome = describe_outcome(Outcome(attempt.state, attempt.exit_code, attempt.signal))
            lines += ["", f"Attempt {number}: {outcome}", *filter(None, [attempt.error])]
            lines += verdict.lines() if verdict else []
        return self._text("\n".join(lines))

    def _config(self) -> list[bytes]:
        info = self._last_info
        environment = dict(info.environment)
        packages = environment.pop("packages", {})  # not masked: some have names like secretstorage
        given = {"config": info.config, "profile": info.profile, "stop_on": info.stop_on, **environment}
        return self._json({**self._masker.data(given), "packages": packages})

    @functools.cached_property
    def _facts(self) -> dict[str, Any]:
        run, last = self._attempts[-1]
        attempts = [
            {**dataclasses.asdict(attempt), "number": number, "verdict": verdict and verdict.as_json()}
            for number, (_, attempt) in enumerate(self._attempts, 1)
            for verdict in [self._verdicts[attempt.id]]
        ]
        explanation = dataclasses.asdict(self._explanation)
        facts = {
            "id": run.id,
            "name": run.name,
            "state": last.state,
            "exit_code": last.exit_code,
            "url": self._url,
            "task_url": self._last_info.task_url,
            "store": run.store,
            "task": run.task and dataclasses.asdict(run.task),
            "attempts": attempts,
            "findings": explanation.pop("findings"),
            "speed": explanation,
            "events": sorted((e for each in self._runs for e in each.events), key=lambda e: e["time"]),
            "profiles": [dataclasses.asdict(profile) for profile in self._profiles()],
            "problems": [problem for each in self._runs for problem in each.problems],
            "mldiag": __version__,
        }
        return dict(self._masker.data(facts))

    def _profiles(self) -> list[Profile]:
        return [
            each for run, attempt in self._attempts for each in run.profiles if each.attempt == attempt.id
        ]

    def _state(self) -> list[bytes]:
        return self._json(self._facts)

    def _html(self) -> list[bytes]:
        config = self._masker.data(self._last_info.config)
        page = report(
            self._snapshot, self._facts, self._explanation, config, self._masker.text, self._verdicts
        )
        return [page.encode(errors="backslashreplace")]


def _copy(files: Files, path: str) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        files.download(path, Path(folder, "trace"))
        with Path(folder, "trace").open("rb") as file:
            yield from iter(lambda: file.read(_COPY_BYTES), b"")


def _date(at: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))
