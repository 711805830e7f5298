"""Stores attempts whose every moment is known, with the real encoders."""

import random
from array import array

from mldiag.model.captures import Capture
from mldiag.model.trace_summary import Operation, TraceSummary
from mldiag.store.backends.files import Files
from mldiag.store.formats import layout
from mldiag.store.formats.chunk import Chunk, Table
from mldiag.store.formats.records import Info, encode
from mldiag.store.formats.trace_summaries import SUMMARY
from tests.support.stored import Writer, task

NIGHT = 86400
EPOCH = 1_790_000_000


class Timeline:
    """Builds an attempt by chained calls that advance its clock. ``end`` stores it and returns its id."""

    def __init__(self, store, run_id=None, at=EPOCH, info=None, **fields):
        self._writer = Writer(store, run_id, started_at=at, heartbeat_at=at, **fields)
        self._files, self._layout = Files(str(store)), layout.RunLayout.of(self._writer.run_id)
        self._files.write(self._layout.info(self._writer.status.writer), encode(info or Info()))
        self.now, self.step, self._rows = at, 0, {}

    def _row(self, group, name, value):
        self._rows.setdefault((group, name), []).append((self.step, self.now, value))

    def wait(self, seconds):
        self.now += seconds
        return self

    def spend(self, name, seconds):
        self.wait(seconds)._row("spent", name, seconds)
        return self

    def phase(self, name, seconds):
        self.wait(seconds)._row("timing", f"phase/{name}", seconds)
        return self

    def steps(self, times, first=None, waiting=0.0, compiling=0.0, every=1, timed="host"):
        """``waiting`` and ``compiling`` come on top of each of the ``times``."""
        self.step = self.step if first is None else first
        for seconds in times:
            self.spend("input", waiting).spend("compile", compiling).wait(seconds * every)
            self.step += every - 1
            self._row("timing", f"step_time/{timed}_timed", seconds + waiting + compiling)
            self.step += 1
        return self

    def learning(self, losses, first=None):
        """Adds a one-second step for each loss."""
        self.step = self.step if first is None else first
        for loss in losses:
            self.wait(0.5)._row("user", "loss", loss)
            self.wait(-0.5).steps([1])
            self._writer.status.last_metrics["loss"] = loss
        return self

    def machine(self, delay=0.0, on_cpu=1.0, slowness=1.0, threads=1.0, **more):
        """A sample of the time since the last one. ``on_cpu`` is a share of the time without ``delay``."""
        values = {
            "machine/delay_percent": 100 * delay,
            "machine/running_percent": 100 * (1 - delay) * on_cpu,
            "machine/others_cpu_percent": 200 * delay,
            "machine/busy_threads": threads,
            "machine/python_task_seconds": 40e-6 * slowness,
            "machine/hash_task_seconds": 25e-6,
        }
        for name, value in {**values, **more}.items():
            self._row("system", f"system/{name}", value)
        return self

    def profiled(self, times, ranks, device="cpu"):
        """``ranks`` has each one's seconds in a step, by operation. ``wait`` is communication."""
        first, session = self.step, f"steps-{self.step}"
        status = self._writer.status
        for rank, operations in enumerate(ranks):
            status.captures.append(
                Capture(session, rank, "scheduled", "done", 0, first, first + len(times) - 1)
            )
            own = {name: seconds * len(times) for name, seconds in operations.items()}
            listed = [
                Operation(
                    name, "communication" if name == "wait" else "compute", took, took / sum(own.values()), 1
                )
                for name, took in own.items()
            ]
            waited = own.pop("wait", None)
            times_of = (sum(times), len(times), times[0], None, sum(own.values()), waited)
            path = f"{self._layout.session(status.attempt, session)}/h0-rank{rank}{SUMMARY}"
            self._files.write(path, encode(TraceSummary("h0", rank, device, *times_of, listed)))
        return self.steps(times)

    def end(self, state="succeeded", **last_metrics):
        tables = []
        for (group, name), rows in self._rows.items():
            steps, times, values = zip(*rows, strict=True)
            rank = None if group == "system" else 0
            tables.append(
                Table(group, rank, array("q", steps), array("d", times), {name: array("d", values)})
            )
        writer = self._writer.add(Chunk(tables))
        writer.status.last_metrics |= last_metrics
        return writer.end(state, int(state != "succeeded"), after=self.now - writer.status.started_at).run_id


def noisy(seconds, count=200, seed=0, jitter=0.05):
    rng = random.Random(seed)
    return [seconds * rng.lognormvariate(0, jitter) for _ in range(count)]


def nightly(store, night, seconds=0.1, state="succeeded", pipeline="vision", index=None, loss=1.0, **fields):
    of = task(pipeline, pipeline_run=f"night-{night}", index=index)
    timeline = Timeline(store, task=of, at=EPOCH + night * NIGHT, **fields)
    return timeline.wait(5).steps(noisy(seconds, seed=night)).end(state, loss=loss)
