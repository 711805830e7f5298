"""Holds the recorder of the run that this process belongs to, and attaches the process to that run."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from typing import TYPE_CHECKING, Callable

from mldiag.probe.recording.spool import SPOOL_VARIABLE, inherited_block, share_secrets
from mldiag.probe.safety import say
from mldiag.probe.startup import process_start
from mldiag.probe.startup.airflow_secrets import watch_airflow_secrets

if TYPE_CHECKING:
    from mldiag.probe.recording.recorder import Recorder

_PRELOADED = ("mldiag.metrics", "mldiag.probe.loop", "mldiag.probe.capture.profile_block")

recorder: Recorder | None = None
# Each of these may change the recorder, before it is closed or continued in a fork.
before_detach: list[Callable[[], None]] = []
after_fork: list[Callable[[], None]] = []


def use(chosen: Recorder | None) -> None:
    """Makes ``chosen`` the recorder of every thread."""
    global recorder
    recorder = chosen


def use_per_thread(choose: Callable[[], Recorder]) -> None:
    """Makes each read of ``recorder`` call ``choose``, until ``use`` is called.

    Python calls a module's ``__getattr__`` only for names that the module lacks. So jobs without experiments
    in threads go on reading a plain variable, which keeps ``record`` fast.
    """

    def find(name: str) -> Recorder:
        if name != "recorder":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return choose()

    globals()["__getattr__"] = find
    globals().pop("recorder", None)


def attach(spool: str) -> None:
    """Makes this process record to the run whose spool folder is ``spool``."""
    # Imported here, so that a process outside any run starts quickly.
    from mldiag.probe import hooks
    from mldiag.probe.recording.recorder import Recorder
    from mldiag.probe.startup.environment_watch import watch_environment

    # Now, and not on first use: Python drops an exception that a signal handler raises as an import ends.
    for name in (*_PRELOADED, "mldiag.probe.recording.experiments"):
        if name not in sys.modules:
            importlib.import_module(name)
    global recorder
    stage = process_start.first_stage_in(spool)
    variables = stage.environment if stage else os.environ
    try:
        recorder = Recorder(spool, inherited_block(spool, variables))
    except FileNotFoundError:
        recorder = None  # the run has ended, or its variable was copied to another machine
    except (OSError, ValueError, KeyError) as error:
        say(f"warning: nothing is recorded, because the run's spool {spool} cannot be read: {error}")
    if recorder is not None:
        watch_environment(functools.partial(share_secrets, spool), stage.suspects if stage else ())
        if recorder.detection.on:
            hooks.install()
        if "MLDIAG_CLOUD_PROFILER" in os.environ:
            importlib.import_module("mldiag.probe.hooks.cloud_profiler").install()


def detach() -> None:
    global recorder
    for action in before_detach:
        action()
    leaving, recorder = recorder, None
    if leaving is not None:
        leaving.close()


def finish() -> None:
    """Ends what is under way as the process exits. It may have been done before."""
    if (last := sys.modules[__name__].recorder) is not None:
        last.settle()
        last.steps.captures.at_exit()


def _continue_in_child() -> None:
    for action in after_fork:
        action()
    if recorder is not None:
        recorder.continue_in_child()


def _attach_to_inherited_run() -> None:
    stage = process_start.first_stage
    spool = stage.spool if stage else os.environ.get(SPOOL_VARIABLE)
    if spool:
        if not stage:
            process_start.prepare(spool)
        watch_airflow_secrets(spool)
        attach(spool)


os.register_at_fork(after_in_child=_continue_in_child)
_attach_to_inherited_run()
