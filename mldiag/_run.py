"""``mldiag.run``: joins the wrapping run, or starts one with a sidecar agent."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from mldiag.model.jsontext import plain_config
from mldiag.model.states import outcome_of_block
from mldiag.probe import current
from mldiag.probe.safety import say

if TYPE_CHECKING:
    from mldiag.agent.process.sidecar import Sidecar
    from mldiag.probe.recording.experiments import Block


class _EnteredBlock(NamedTuple):
    """What one ``__enter__`` has started, and its ``__exit__`` must end."""

    thread: int
    sidecar: Sidecar | None  # of the run that the block has started, or shares with other threads
    block: Block | None  # set if the block lies inside another run


class _SharedRun:
    """A run that a thread has started outside any other. It lasts while any thread's block is open."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.sidecar: Sidecar | None = None
        self.users = 0


_shared = _SharedRun()
os.register_at_fork(after_in_child=lambda: _SharedRun.__init__(_shared))


def _parse_options(options: Mapping[str, object]) -> dict[str, str]:
    if all(value is None for value in options.values()):  # the usual case, which is spared an import
        return {}
    from mldiag.job import SETTING_OPTIONS

    parsed = {
        name: SETTING_OPTIONS[name].parse(value) for name, value in options.items() if value is not None
    }
    if "summary_dir" in parsed:  # the agent has another working directory
        parsed["summary_dir"] = os.path.abspath(os.path.expanduser(parsed["summary_dir"]))
    return parsed


class run(contextlib.ContextDecorator):
    """Records a run, as a ``with`` block or a decorator.

    Under a wrapped task or ``mldiag run`` it joins that run: it adds its config, and its name and options
    count where the wrapper was given none. Its tags are added to the wrapper's. If the task has several
    blocks, each becomes a child run of it.
    Inside the block, ``id`` is the run's id (the task's, in a child run), or None if diagnostics are off.

    :param name: The run's name. By default, the script's.
    :param profile: When to profile, such as auto, 100-110 or 'after 1h for 20s'.
    :param profile_ranks: Ranks to profile: a list or all.
    :param profile_options: Profiler options, such as memory,shapes.
    :param config: A mapping or dataclass to store as the config.
    :param store: Where runs go: a folder or a bucket URL.
    :param summary_dir: Where the script writes TensorBoard events.
    :param stop_on: Alerts that stop the job: hang, non_finite_loss or both.
    :param tags: Tags for the run: a list, or a text with commas.
    :raises SettingError: For a wrong schedule or setting, before the block starts.
    """

    def __init__(
        self,
        name: str | None = None,
        config: object = None,
        profile: str | int | None = None,
        profile_ranks: str | int | Iterable[int] | None = None,
        store: str | os.PathLike[str] | None = None,
        summary_dir: str | os.PathLike[str] | None = None,
        profile_options: str | Mapping[str, object] | Iterable[str] | None = None,
        stop_on: str | Iterable[str] | None = None,
        tags: str | Iterable[str] | None = None,
    ) -> None:
        # The store is left for later, because it counts only if the block starts a run of its own.
        options = {key: v for key, v in locals().items() if key not in ("self", "name", "config", "store")}
        self._settings = _parse_options(options)
        self.id: str | None = None
        self._name, self._config, self._store = name and str(name), config, store
        self._open: list[_EnteredBlock] = []  # a decorated function may recurse, or run in several threads

    def __enter__(self) -> run:
        config, sidecar, block = plain_config(self._config), None, None
        with _shared.lock:
            starts_the_run = (
                current.recorder is None and threading.current_thread() is threading.main_thread()
            )
            if starts_the_run:
                sidecar = self._start(self._name, config, self._settings)
            elif current.recorder is None or _shared.users:
                # Other threads' blocks share this run, and must not inherit this block's tags.
                options = {key: value for key, value in self._settings.items() if key != "tags"}
                sidecar = _shared.sidecar = _shared.sidecar or self._start(None, {}, options)
                _shared.users += sidecar is not None
        recorder = current.recorder
        if recorder is not None and not starts_the_run:
            from mldiag.probe.recording import experiments

            block = recorder.guarded(experiments.begin, self._name, config, self._settings)
        self._open.append(_EnteredBlock(threading.get_ident(), sidecar, block))
        self.id = recorder.job["run_id"] if recorder else None
        return self

    def _start(self, name: str | None, config: dict[str, Any], options: Mapping[str, str]) -> Sidecar | None:
        if sys.version_info < (3, 10):
            say("warning: nothing is recorded; on Python before 3.10, start the script with `mldiag run`")
            return None
        from mldiag.agent.preflight import check_setup
        from mldiag.agent.process.sidecar import Sidecar
        from mldiag.job import Job, given_names, name_of_command
        from mldiag.settings import load_settings

        settings = load_settings({"store": self._store, **options})
        if settings.disable:
            return None
        warning, command = check_setup(settings), (sys.executable, *sys.orig_argv[1:])
        given = given_names(name=name, **options)
        job = Job(settings, name or name_of_command(command), command=command, config=config, given=given)
        say(job.greeting)
        if warning:
            say(f"warning: {warning}")
        return Sidecar.start(job)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        entries = self._open[::-1]
        entry = next((each for each in entries if each.thread == threading.get_ident()), entries[0])
        self._open.remove(entry)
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
