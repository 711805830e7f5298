"""The run that this process records to, if any."""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Callable

from mldiag.probe.recording.spool import SPOOL_VARIABLE, inherited_block
from mldiag.probe.safety import say

if TYPE_CHECKING:
    from mldiag.probe.recording.recorder import Recorder

_EXPERIMENTS = "mldiag.probe.recording.experiments"

recorder: Recorder | None = None


def use(chosen: Recorder | None) -> None:
    """Makes it the recorder of every thread."""
    global recorder
    recorder = chosen


def use_per_thread(choose: Callable[[], Recorder]) -> None:
    """Makes each reading of ``recorder`` call ``choose``, until ``use`` is called.

    Python asks a module's ``__getattr__`` only for names that the module lacks. So jobs without experiments
    in threads go on reading a plain variable, which is what keeps ``record`` fast.
    """

    def find(name: str) -> Recorder:
        if name != "recorder":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return choose()

    globals()["__getattr__"] = find
    globals().pop("recorder", None)


def attach(spool: str) -> None:
    # A process outside any run never pays for these.
    from mldiag.probe import hooks
    from mldiag.probe.recording.recorder import Recorder
    from mldiag.probe.recording.spool import SpoolWriter
    from mldiag.probe.startup.environment_watch import watch_environment

    # Now, and not on first use: Python drops an exception that a signal handler raises as an import ends.
    for name in ("mldiag.metrics", "mldiag.probe.loop", "mldiag.probe.capture.profile_block", _EXPERIMENTS):
        if name not in sys.modules:
            importlib.import_module(name)
    global recorder
    try:
        recorder = Recorder(spool, inherited_block(spool))
    except FileNotFoundError:
        recorder = None  # the run has ended, or its variable was copied to another machine
    except (OSError, ValueError, KeyError) as error:
        say(f"warning: nothing is recorded, because the run's spool {spool} cannot be read: {error}")
    if recorder is not None:
        watch_environment(SpoolWriter(spool, int).share_secrets)
    if recorder is not None and recorder.detection.on:
        hooks.install()
    if recorder is not None and "MLDIAG_CLOUD_PROFILER" in os.environ:
        importlib.import_module("mldiag.probe.hooks.cloud_profiler").install()


def detach() -> None:
    global recorder
    if _EXPERIMENTS in sys.modules:
        sys.modules[_EXPERIMENTS].close()
    leaving, recorder = recorder, None
    if leaving is not None:
        leaving.close()


def _continue_in_child() -> None:
    if _EXPERIMENTS in sys.modules:
        sys.modules[_EXPERIMENTS].continue_in_fork()
    if recorder is not None:
        recorder.continue_in_child()


os.register_at_fork(after_in_child=_continue_in_child)
if os.environ.get(SPOOL_VARIABLE):
    importlib.import_module("mldiag.probe.startup.process_start").prepare(os.environ[SPOOL_VARIABLE])
    attach(os.environ[SPOOL_VARIABLE])
