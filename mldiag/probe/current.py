"""The run that this process records to, if any."""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING

from mldiag.probe.safety import say
from mldiag.probe.spool import SPOOL_VARIABLE

if TYPE_CHECKING:
    from mldiag.probe.recorder import Recorder

recorder: Recorder | None = None


def attach(spool: str) -> None:
    # A process outside any run never pays for these.
    from mldiag.probe import hooks
    from mldiag.probe.recorder import Recorder

    # Now, and not on first use: Python drops an exception that a signal handler raises as an import ends.
    for name in ("mldiag.metrics", "mldiag.probe.loop", "mldiag.probe.blocks"):
        if name not in sys.modules:
            importlib.import_module(name)
    global recorder
    try:
        recorder = Recorder(spool)
    except FileNotFoundError:
        recorder = None  # the run has ended, or its variable was copied to another machine
    except (OSError, ValueError, KeyError) as error:
        say(f"warning: nothing is recorded, because the run's spool {spool} cannot be read: {error}")
    if recorder is not None and recorder.detection.on:
        hooks.install()
    if recorder is not None and "MLDIAG_CLOUD_PROFILER" in os.environ:
        importlib.import_module("mldiag.probe.hooks.cloud_profiler").install()


def detach() -> None:
    global recorder
    leaving, recorder = recorder, None
    if leaving is not None:
        leaving.close()


def _continue_in_child() -> None:
    if recorder is not None:
        recorder.continue_in_child()


os.register_at_fork(after_in_child=_continue_in_child)
if os.environ.get(SPOOL_VARIABLE):
    importlib.import_module("mldiag.probe.startup.process_start").prepare(os.environ[SPOOL_VARIABLE])
    attach(os.environ[SPOOL_VARIABLE])
