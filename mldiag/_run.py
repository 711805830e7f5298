"""``mldiag.run``: joins the wrapping run, or starts one with a sidecar agent."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from mldiag.model.alerts import parse_stop_on
from mldiag.model.jsontext import plain_config
from mldiag.model.options import options_text
from mldiag.model.schedule_text import as_text, parse_ranks, parse_schedule
from mldiag.model.states import outcome_of_block
from mldiag.model.summaries import parse_summary_dir
from mldiag.probe import current
from mldiag.probe.safety import say

if TYPE_CHECKING:
    from mldiag.agent.process.sidecar import Sidecar
    from mldiag.probe.recording.experiments import Block


class _Entry(NamedTuple):
    thread: int
    sidecar: Sidecar | None  # of the run that the block has started, or shares with other threads
    block: Block | None  # inside a run


class _SharedRun:
    """A run that a thread has started outside any other. It lasts while any thread's block is open."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.sidecar: Sidecar | None = None
        self.users = 0


_shared = _SharedRun()
os.register_at_fork(after_in_child=lambda: _SharedRun.__init__(_shared))


class run(contextlib.ContextDecorator):
    """A run, as a ``with`` block or a decorator. ``id`` is set inside it, unless diagnostics are off.

    Under a wrapped task or ``mldiag run`` it joins that run: it adds its config, and its name and schedule
    count where the wrapper was given none. If the task has several blocks, each becomes a child run of it,
    and ``id`` stays the task's. A wrong schedule or setting raises before the block starts.
    """

    def __init__(
        self,
        name: str | None = None,
        config: object = None,
        profile: str | int | None = None,
        profile_ranks: object = None,
        store: str | os.PathLike[str] | None = None,
        summary_dir: str | os.PathLike[str] | None = None,
        profile_options: object = None,
        stop_on: object = None,
    ) -> None:
        self.id: str | None = None
        self._name, self._config, self._store = name and str(name), config, store
        self._entries: list[_Entry] = []  # a decorated function may call itself, or run in several threads
        self._settings = {}
        if profile is not None:
            parse_schedule(profile)
            self._settings["profile"] = as_text(profile)
        if profile_ranks is not None:
            parse_ranks(profile_ranks)
            self._settings["profile_ranks"] = as_text(profile_ranks)
        if profile_options is not None:
            self._settings["profile_options"] = options_text(profile_options)
        if stop_on is not None:
            self._settings["stop_on"] = parse_stop_on(stop_on)
        if summary_dir is not None:
            self._settings["summary_dir"] = os.path.abspath(
                os.path.expanduser(parse_summary_dir(summary_dir))
            )

    def __enter__(self) -> run:
        config, sidecar, block = plain_config(self._config), None, None
        with _shared.lock:
            is_the_run = current.recorder is None and threading.current_thread() is threading.main_thread()
            if is_the_run:
                sidecar = self._start(self._name, config)
            elif current.recorder is None or _shared.users:
                sidecar = _shared.sidecar = _shared.sidecar or self._start(None, {})
                _shared.users += sidecar is not None
        recorder = current.recorder
        if recorder is not None and not is_the_run:
            from mldiag.probe.recording import experiments

            block = recorder.guarded(experiments.begin, self._name, config, self._settings)
        self._entries.append(_Entry(threading.get_ident(), sidecar, block))
        self.id = recorder.job["run_id"] if recorder else None
        return self

    def _start(self, name: str | None, config: dict[str, Any]) -> Sidecar | None:
        if sys.version_info < (3, 10):
            say("warning: nothing is recorded; on Python before 3.10, start the script with `mldiag run`")
            return None
        from mldiag.agent.preflight import check_setup
        from mldiag.agent.process.sidecar import Sidecar
        from mldiag.job import Job, given_names, name_of_command
        from mldiag.settings import load_settings

        settings = load_settings({"store": self._store, **self._settings})
        if settings.disable:
            return None
        warning, command = check_setup(settings), (sys.executable, *sys.orig_argv[1:])
        given = given_names(name=name, **self._settings)
        job = Job(settings, name or name_of_command(command), command=command, config=config, given=given)
        say(job.greeting)
        if warning:
            say(f"warning: {warning}")
        return Sidecar.start(job)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        entries = self._entries[::-1]
        entry = next((each for each in entries if each.thread == threading.get_ident()), entries[0])
        self._entries.remove(entry)
        _, sidecar, block = entry
        if block is not None:
            from mldiag.probe.recording import experiments

            block.recorder.guarded(block.end, experiments.outcome_of(error))
        if sidecar is None:
            return
        with _shared.lock:
            if sidecar is _shared.sidecar:
                _shared.users -= 1
                if _shared.users:
                    return
                _shared.sidecar = None
            summary = sidecar.finish(outcome_of_block(error), error)
        if summary:
            say(*summary.lines(), on_new_line=sidecar.mid_line)
