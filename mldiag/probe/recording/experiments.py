"""Keeps the experiments of one process apart: ``mldiag.run()`` blocks, and the trials that hooks see.

Each is a block with a random id that labels its rows, and with its own recorder, so that it counts and times
its own steps. A process cannot know whether a block is the task's only one; the agent decides that.
"""

from __future__ import annotations

import atexit
import contextvars
import dataclasses
import functools
import os
import sys
import threading
from typing import Any, Mapping

from mldiag.model.names import DETECTED
from mldiag.model.secrets import Masker
from mldiag.model.states import Outcome, outcome_of_block
from mldiag.probe import current
from mldiag.probe.process import current_rank
from mldiag.probe.recording.clock import now
from mldiag.probe.recording.recorder import Recorder
from mldiag.probe.recording.spool import BLOCK_VARIABLE, NO_STEP_TIME, SPOOL_VARIABLE, SpoolWriter
from mldiag.probe.safety import hide_frame

PRUNED = Outcome("cancelled", error="pruned by Optuna")
_MAIN_THREAD = None


class Block:
    """One experiment, from its beginning to its end. The outermost block is the process, and never ends."""

    def __init__(self, block_id: str | None, outer: Block | None, recorder: Recorder) -> None:
        self.id, self.outer, self.recorder = block_id, outer, recorder
        self.thread = _this_thread() if outer else _MAIN_THREAD
        self.has_left = False  # it no longer gets what is recorded
        self.first_inner: Block | None = None
        self.inner_count = 0
        self.arguments: object = None  # the name and config of an ``mldiag.run()``
        self.outcome: Outcome | None = None
        self.ends_with_outer = False  # as a tracker's run does, which a script need not finish
        self.begin_fields: dict[str, Any] = {}
        self.steps_before = (recorder.clock.next, recorder.clock.step)
        self._pid = os.getpid()

    def add_config(self, config: dict[str, Any]) -> None:
        # Searching the environment for secrets takes longer than a cheap trial, and a number holds none.
        are_numbers = all(isinstance(value, (int, float)) for value in config.values())
        masker = Masker() if are_numbers else self.recorder.context.masker(config)
        self.note("block_config", config=masker.data(config))

    def make_trial(self, trial: Mapping[str, Any]) -> None:
        """Describes a block that has turned out to be the first trial of a sweep. See ``begin``."""
        label = self.recorder.context.masker({}).text(trial["label"])
        self.note("block_begin", **{**self.begin_fields, "trial": {**trial, "label": label}})

    def record(self, values: Mapping[str, float], step: int | None = None) -> None:
        """Records values that a library reports for its trial, without moving the step counter."""
        writer = self.recorder.context.writer
        if writer.block != self.id or self.has_left:
            writer = SpoolWriter(self.recorder.context.spool, current_rank, self.id)
        fields = (self.recorder.clock.step if step is None else step, now(), NO_STEP_TIME, *values.values())
        writer.row(DETECTED, tuple(values), fields)

    def leave(self) -> None:
        """Sends what is recorded from now on to the enclosing block."""
        if not self.has_left and self._pid == os.getpid() and _state:
            for inner in self._dependent():
                inner.leave()
            self.recorder.settle()
            _state.remove(self)

    def end(self, outcome: Outcome) -> None:
        """Reports the block's outcome, unless the caller is a fork that only inherited the block."""
        if self._pid != os.getpid():
            self.recorder.settle()
        elif self.outcome is None and _state:
            for inner in self._dependent():
                inner.end(outcome)
            self.outcome, recorder = outcome, self.recorder
            if not self.has_left:
                recorder.settle()
                recorder.context.writer.update_rank()
            error = outcome.error and recorder.context.masker({}).text(outcome.error)
            self.note("block_end", outcome=dataclasses.asdict(dataclasses.replace(outcome, error=error)))
            _state.unended.discard(self)
            _state.remove(self)

    def _dependent(self) -> list[Block]:
        unended = list(_state.unended) if _state else []
        return [inner for inner in unended if inner.outer is self and inner.ends_with_outer]

    def note(self, kind: str, **fields: Any) -> None:
        recorder = _state.outermost.recorder if self.has_left and _state else self.recorder
        recorder.context.writer.note({"kind": kind, "block": self.id, "time": now(), **fields})


class _OpenBlocks:
    """Tracks the open blocks of this process, and chooses the recorder of each thread."""

    def __init__(self, recorder: Recorder) -> None:
        self.outermost = Block(recorder.context.writer.block, None, recorder)
        self.open: tuple[Block, ...] = ()  # replaced, never changed, since other threads read it
        self.unended: set[Block] = set()
        self.entered: contextvars.ContextVar[Block | None] = contextvars.ContextVar("block", default=None)
        self._recorders = {recorder}
        self._lock = threading.RLock()

    def block_of_caller(self) -> Block:
        """Returns the innermost block of the calling thread or task, or else that of the main thread."""
        block = self.entered.get()
        while block and block.has_left:
            block = block.outer
        return block or self._of_main_thread()

    def recording_block(self) -> Block:
        """Like ``block_of_caller``, but a helper thread records to the only experiment under way."""
        if self.entered.get() is None and _this_thread() is not _MAIN_THREAD:
            innermost = self._innermost()
            if len(innermost) == 1:
                return innermost[0]
        return self.block_of_caller()

    def add(self, arguments: object, is_trial: bool, keeps_steps: bool) -> Block:
        with self._lock:
            outer, block_id = self.block_of_caller(), os.urandom(5).hex()
            first = outer.first_inner
            restarts = bool(first and first.outcome and first.outcome.state == "failed")
            restarts = restarts and outer.inner_count == 1 and arguments == (first and first.arguments)
            outer.inner_count += not restarts
            # A block that may be the only one goes on with the steps of the run that it would join.
            continues_outer = outer.inner_count == 1 and not is_trial and outer.thread == _this_thread()
            if (continues_outer or keeps_steps) and outer.recorder.clock.timed:
                block = Block(block_id, outer, outer.recorder)
            else:
                block = Block(block_id, outer, self._new_recorder(block_id))
                if first and first.recorder is outer.recorder:
                    self._replace_recorder(outer, first)
            block.arguments = None if is_trial else arguments
            outer.first_inner = block if outer.inner_count == 1 else None
            self.open = (*self.open, block)
            self.unended.add(block)
            self.entered.set(block)
            self._update()
            return block

    def remove(self, block: Block) -> None:
        with self._lock:
            block.has_left = True
            self.open = tuple(each for each in self.open if each is not block)
            self._update()

    def forget_in_fork(self, kept: Recorder) -> None:
        for recorder in self._recorders - {kept}:
            recorder.context.writer.close()
            recorder.steps.captures.close()
            atexit.unregister(recorder.settle)

    def _new_recorder(self, block_id: str | None) -> Recorder:
        first = self.outermost.recorder
        recorder = Recorder(first.context.spool, block_id, sibling=first)
        self._recorders.add(recorder)
        return recorder

    def _replace_recorder(self, outer: Block, first: Block) -> None:
        """Gives ``outer`` a new recorder, since the steps so far were those of one experiment of several."""
        used, fresh = outer.recorder, self._new_recorder(outer.id)
        fresh.clock.restart(*first.steps_before)
        block: Block | None = outer
        while block and block.recorder is used:
            block.recorder, block = fresh, block.outer

    def _update(self) -> None:
        blocks = (self.outermost, *self.open)
        users = {block.recorder: block for block in blocks}  # the innermost of those that share one
        for recorder in self._recorders - users.keys():
            self._recorders.discard(recorder)
            recorder.release()
        # The agent's requests for stacks and profiles are for the recorders that count steps now.
        active = {block.recorder for block in self._innermost()}
        for recorder, block in users.items():
            recorder.context.writer.switch_to(block.id)
            recorder.steps.captures.paused = recorder not in active
        if all(b.outer is a and b.thread is _MAIN_THREAD for a, b in zip(blocks, self.open)):
            current.use(blocks[-1].recorder)
        else:
            _pass_blocks_to_subprocesses()
            current.use_per_thread(lambda: self.recording_block().recorder)
        _set_variable(os.environ, self._of_main_thread())

    def _innermost(self) -> list[Block]:
        blocks = (self.outermost, *self.open)
        outer_ones = {block.outer for block in blocks}
        return [block for block in blocks if block not in outer_ones]

    def _of_main_thread(self) -> Block:
        return next((block for block in reversed(self.open) if block.thread is _MAIN_THREAD), self.outermost)


_state: _OpenBlocks | None = None
_starting = threading.RLock()


def begin(
    name: str | None,
    config: dict[str, Any],
    settings: Mapping[str, str],
    trial: Mapping[str, Any] | None = None,
    keeps_steps: bool = False,
    is_tracker_run: bool = False,
) -> Block | None:
    """Opens a block in the calling thread, or returns None outside a run.

    Hooks pass ``trial``. Its ``label`` names a child run but never the task's own, ``goals`` maps metrics to
    "min" or "max", and ``alone`` says that no other rank of the launcher runs the same trial. With
    ``keeps_steps``, the block goes on with the training under way, and its steps are never renumbered.
    A block that ``is_tracker_run`` counts as an experiment only if it trains.
    """
    if (state := _open_blocks()) is None:
        return None
    block = state.add((name, config), trial is not None, keeps_steps)
    recorder, outer = block.recorder, block.outer
    masker = recorder.context.masker(config)
    block.begin_fields = {
        "time": now(),
        "outer": outer and outer.id,
        "pid": os.getpid(),
        "name": name and masker.text(name),
        "config": masker.data(config),
        "settings": recorder.apply_settings({key: v for key, v in settings.items() if key != "tags"}),
        "tags": [masker.text(tag) for tag in settings.get("tags", "").split(",") if tag],
        "trial": trial and {**trial, "label": masker.text(trial["label"])},
        "first_step": 0 if keeps_steps else recorder.clock.next,
        "is_tracker_run": is_tracker_run,
    }
    block.note("block_begin", **block.begin_fields)
    return block


def enclosing() -> Block | None:
    """Returns the block that a new one would be inside, or None outside a run."""
    state = _open_blocks()
    return state.block_of_caller() if state else None


def has_unended_blocks(outer: Block) -> bool:
    return any(block.outer is outer for block in list(_state.unended if _state else ()))


def _open_blocks() -> _OpenBlocks | None:
    global _state
    with _starting:
        if _state is None and current.recorder is not None:
            _state = _OpenBlocks(current.recorder)
            atexit.register(_end_at_exit)
        return _state


def outcome_of(error: BaseException | None) -> Outcome:
    """Returns the outcome of a block that raised ``error``. A trial that Optuna pruned has not failed."""
    pruned = getattr(sys.modules.get("optuna.exceptions"), "TrialPruned", ())
    return PRUNED if isinstance(error, pruned) else outcome_of_block(error)


def close() -> None:
    """Ends the blocks that are still open, because the run or the process ends."""
    global _state
    if _state:
        error = getattr(sys, "last_value", None)
        for block in {*_state.unended}:
            is_trial = block.arguments is None
            block.end(Outcome("cancelled", error="it was never finished") if is_trial else outcome_of(error))
        _state = None
        atexit.unregister(_end_at_exit)


def _end_at_exit() -> None:
    if _state:
        _state.outermost.recorder.guarded(close)


def continue_in_fork() -> None:
    """Keeps only the block of the thread that forked."""
    global _state, _starting
    state, _state, _starting = _state, None, threading.RLock()
    if state:
        block = state.recording_block()
        state.forget_in_fork(block.recorder)
        current.use(block.recorder)
        _set_variable(os.environ, block)


def _this_thread() -> int | None:
    ident = threading.get_ident()
    return _MAIN_THREAD if ident == threading.main_thread().ident else ident


def _set_variable(variables: Any, block: Block) -> None:
    """Sets the variable that makes child processes record to ``block``."""
    value = block.id and f"{os.path.basename(block.recorder.context.spool)}/{block.id}"
    if value is None:
        variables.pop(BLOCK_VARIABLE, None)
    elif variables.get(BLOCK_VARIABLE) != value:
        variables[BLOCK_VARIABLE] = value


@functools.lru_cache(maxsize=None)
def _pass_blocks_to_subprocesses() -> None:
    """Gives each subprocess the block of the thread that starts it, since threads share one environment."""
    import subprocess

    real = subprocess.Popen.__init__

    @functools.wraps(real)
    def start(*arguments: Any, **keywords: Any) -> None:
        state, given = _state, keywords.get("env")
        variables = os.environ if given is None else given
        env_is_positional = len(arguments) > 11
        if state and not env_is_positional and isinstance(variables, Mapping) and SPOOL_VARIABLE in variables:
            block = state.recording_block()
            if block.thread is not _MAIN_THREAD or len(state.open) > 1:
                keywords["env"] = dict(variables)
                _set_variable(keywords["env"], block)
        try:
            real(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise

    subprocess.Popen.__init__ = start  # type: ignore[method-assign]


current.before_detach.append(close)
current.after_fork.append(continue_in_fork)
