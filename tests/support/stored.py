"""Writes runs straight into a store, with the real encoders, where a test needs many or exact ones."""

import time
from array import array

from fastapi.testclient import TestClient

from mldiag.console.app import create_app
from mldiag.console.auth.principals import Principal
from mldiag.model.identity import Pipeline, Task, new_dated_id
from mldiag.model.states import Outcome
from mldiag.settings import load_console_settings, load_settings
from mldiag.store.backends.files import Files
from mldiag.store.formats import layout
from mldiag.store.formats.chunk import Chunk, LogEntry, Table, encode_chunk
from mldiag.store.formats.records import Info, Pointer, Status, encode


def task(pipeline, name="train", pipeline_run="nightly", index=None):
    return Task("airflow", "default", pipeline, pipeline_run, name, index)


class Writer:
    """One host of one attempt. ``fields`` are those of a status. Methods return the writer."""

    def __init__(self, store, run_id=None, *, config=None, home=None, **fields):
        of, now = fields.get("task"), time.time()
        self.run_id = run_id or of.run_id
        defaults = {"name": of.run_name if of else run_id, "attempt": "a1", "host": "h0", "ranks": [0]}
        defaults |= {"started_at": now, "heartbeat_at": now, "stale_after": 3600}
        self.status = status = Status(new_dated_id(), self.run_id, **{**defaults, **fields})
        self._files, self._layout = Files(str(store)), layout.RunLayout.of(self.run_id)
        self._files.write(self._layout.info(status.writer), encode(Info(config or {})))
        pointer = encode(Pointer(self.run_id, status.attempt, str(store), status.started_at))
        Files(str(home or store)).write(layout.pointer(status.writer, status.started_at), pointer)
        for files in map(Files, {str(store), str(home or store)}):
            files.write(layout.task_entry(status), b"")
            if of:
                files.write(f"{layout.pipeline_run(of)}/{status.writer}.json", pointer)
        if home:
            Files(str(home)).write(f"{self._layout.locations}/{status.writer}.json", pointer)
        self.save()

    def record(self, steps, values, group="user", rank=0):
        """Records values at steps that are one second apart."""
        times = array("d", (self.status.started_at + step for step in steps))
        columns = {name: array("d", column) for name, column in values.items()}
        if group == "user":
            self.status.step = steps[-1]
            self.status.last_metrics |= {name: column[-1] for name, column in columns.items()}
        return self.add(Chunk([Table(group, rank, array("q", steps), times, columns)]))

    def print(self, text, after=0.0, stream="stdout"):
        return self.add(Chunk(log=[LogEntry(self.status.started_at + after, stream, text)]))

    def add(self, chunk):
        self._files.write(
            self._layout.chunk(self.status.writer, self.status.chunk_count), encode_chunk(chunk)
        )
        self.status.chunk_count += 1
        return self.save()

    def end(self, state="succeeded", exit_code=0, error=None, after=1.0):
        self.status.outcome = Outcome(state, exit_code, error=error)
        self.status.ended_at = self.status.started_at + after
        return self.save()

    def save(self):
        self._files.write(self._layout.status(self.status.writer), encode(self.status))
        return self


class Member(Principal):
    """A user with rights on some of the pipelines that ``task`` makes."""

    def __init__(self, name, reads=(), edits=()):
        super().__init__(name, is_admin=False)
        self._edits = {Pipeline("airflow", "default", each) for each in edits}
        self._reads = frozenset({Pipeline("airflow", "default", each) for each in reads} | self._edits)

    def may_read(self, pipeline):
        return pipeline in self._reads

    def may_edit(self, pipeline):
        return pipeline in self._edits

    def readable(self):
        return self._reads


def console_client(visitor=None, **settings):
    """The console in this process. Use it in a ``with`` block."""

    async def admit(_):
        return visitor or Principal("tester")

    return TestClient(create_app(load_settings(settings), load_console_settings(settings), admit))
