"""Makes each Optuna trial an experiment, with its parameters as config, its value, and its state.

``Study.optimize`` itself goes through ``ask`` and ``tell``, so one set of hooks serves both interfaces.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import types
import warnings
from typing import Any

from mldiag.model.jsontext import plain_config
from mldiag.model.states import Outcome
from mldiag.probe.hooks.library import LibraryPatcher
from mldiag.probe.recording import experiments
from mldiag.probe.recording.detection import Detection
from mldiag.probe.recording.experiments import Block
from mldiag.probe.safety import hide_frame

LIBRARY = LibraryPatcher("Optuna")
VALUE, INTERMEDIATE_VALUE = "value", "intermediate_value"


class _ThreadTrials(threading.local):
    """The trials that one thread is working on."""

    def __init__(self) -> None:
        self.asked: list[Block] = []  # from the script's own ``ask``, and without a ``tell`` so far
        self.error: BaseException | None = None  # that the objective has raised


_blocks: dict[tuple[int, int], Block] = {}
_thread = _ThreadTrials()


def _key(study: Any, trial_id: int) -> tuple[int, int]:
    return id(study), trial_id


def _value_names(study: Any) -> list[str]:
    count = len(study.directions)
    numbered = [VALUE] if count == 1 else [f"{VALUE}_{number}" for number in range(count)]
    return list(getattr(study, "metric_names", None) or numbered)


def _after_ask(_: Detection, study: Any, trial: Any, caller: str) -> None:
    if caller.startswith("hydra_plugins."):  # Hydra's sweeper runs it as a job, which is the experiment
        return
    by_script = not caller.startswith("optuna.")
    unfinished = [block for block in _thread.asked if block.outcome is None] if by_script else []
    for earlier in unfinished:  # trials that are asked for in a batch do not say which one is training
        earlier.leave()
    named = "" if study.study_name.startswith("no-name-") else f"{study.study_name}-"
    goals = ["max" if direction.name == "MAXIMIZE" else "min" for direction in study.directions]
    facts = {"label": f"{named}trial-{trial.number}", "goals": dict(zip(_value_names(study), goals))}
    block = experiments.begin(None, plain_config(trial.params), {}, {**facts, "alone": True})
    if block:
        _blocks[_key(study, trial._trial_id)] = block
        if by_script:
            _thread.asked = [*unfinished, block]
        if unfinished:
            block.leave()


def _block_of(trial: Any) -> Block | None:
    return _blocks.get(_key(trial.study, trial._trial_id))


def _after_suggest(_: Detection, trial: Any, name: str, *__: Any, **___: Any) -> None:
    block = _block_of(trial)
    if block:
        block.add_config(plain_config({name: trial._cached_frozen_trial.params[name]}))


def _after_report(_: Detection, trial: Any, value: Any, step: Any) -> None:
    block = _block_of(trial)
    if block and int(step) < 2**62:
        block.record({INTERMEDIATE_VALUE: float(value)}, int(step))


def _after_tell(_: Detection, study: Any, trial: Any) -> None:
    error, _thread.error = _thread.error, None
    storage = study._storage
    if isinstance(trial, int):
        trial_id = storage.get_trial_id_from_study_id_trial_number(study._study_id, trial)
    else:
        trial_id = trial._trial_id
    if _key(study, trial_id) not in _blocks:
        return
    frozen = storage.get_trial(trial_id)
    if not frozen.state.is_finished():  # Optuna has refused what it was told
        return
    block = _blocks.pop(_key(study, trial_id))
    if frozen.values:
        block.record(dict(zip(_value_names(study), frozen.values)))
    if frozen.state.name == "FAIL":
        block.end(experiments.outcome_of(error) if error else Outcome("failed", error="it gave no value"))
    else:
        block.end(experiments.PRUNED if frozen.state.name == "PRUNED" else Outcome("succeeded"))


def _watch_ask(real: Any) -> Any:
    @functools.wraps(real)
    def ask(study: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            trial = real(study, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        LIBRARY.call(_after_ask, study, trial, sys._getframe(1).f_globals.get("__name__", ""))
        return trial

    return ask


def _watch_tell(real: Any) -> Any:
    @functools.wraps(real)
    def tell(study: Any, trial: Any, *arguments: Any, **keywords: Any) -> Any:
        # Optuna tells the study only that the trial failed. The error is in the caller's frame.
        _thread.error = sys._getframe(1).f_locals.get("func_err")
        try:
            return real(study, trial, *arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            LIBRARY.call(_after_tell, study, trial)
            _thread.error = None

    return tell


def _keep_warnings_at_the_script(helpers: Any) -> None:
    """Keeps Optuna's warnings pointing at the script. They name the first outside caller, now a hook."""

    def warn(*arguments: Any, skip_file_prefixes: tuple[str, ...], **keywords: Any) -> None:
        keywords["skip_file_prefixes"] = (*skip_file_prefixes, os.path.dirname(__file__) + os.sep)
        warnings.warn(*arguments, **keywords)

    helpers.warnings = types.SimpleNamespace(warn=warn)


def _patch(module: Any) -> None:
    if sys.version_info >= (3, 12) and "optuna._warnings" in sys.modules:
        _keep_warnings_at_the_script(sys.modules["optuna._warnings"])
    trial = sys.modules["optuna.trial"].Trial
    optimize: Any = sys.modules["optuna.study._optimize"]
    for user in (module, optimize):
        user._tell_with_warning = _watch_tell(user._tell_with_warning)
    module.Study.ask = _watch_ask(module.Study.ask)
    LIBRARY.after(trial, "_suggest", _after_suggest)
    LIBRARY.after(trial, "report", _after_report)


PATCHES = {"optuna": lambda _: _patch(sys.modules["optuna.study.study"])}
