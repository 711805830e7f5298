"""Starts Vertex AI's Cloud Profiler once the job has imported TensorFlow, the only framework it supports."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading

from mldiag.probe.imports import when_imported
from mldiag.probe.safety import raised_by_signal_handler, say

VARIABLE = "MLDIAG_CLOUD_PROFILER"
# If one of these is missing, Cloud Profiler silently does nothing.
_NEEDED = (
    "AIP_TF_PROFILER_PORT",
    "AIP_HTTP_HANDLER_PORT",
    "AIP_TENSORBOARD_LOG_DIR",
    "AIP_TENSORBOARD_API_URI",
    "AIP_TENSORBOARD_RESOURCE_NAME",
    "CLUSTER_SPEC",
    "CLOUD_ML_JOB_ID",
)
_OLD_NAME = "tensorboard_plugin_profile.profile_plugin"


def install() -> None:
    when_imported("tensorflow", lambda _: _start())


def _start() -> None:
    if not os.environ.pop(VARIABLE, None):  # so that the job's own children do not ask for its ports
        return
    try:
        if missing := [name for name in _NEEDED if not os.environ.get(name)]:
            raise LookupError(f"Vertex AI has not set {missing[0]}")
        with contextlib.suppress(ImportError):
            _alias_old_plugin_name()
        profiler = importlib.import_module("google.cloud.aiplatform.training_utils.cloud_profiler")
    except Exception as error:
        if raised_by_signal_handler(error):
            raise
        _warn(error.__cause__ or error)
        return

    def init() -> None:
        try:
            profiler.init()
        except Exception as error:
            _warn(error)

    # On a thread, because it waits for Google's API.
    threading.Thread(target=init, name="mldiag-cloud-profiler", daemon=True).start()


def _alias_old_plugin_name() -> None:
    """Makes XProf importable under its former name, which Cloud Profiler still uses."""
    try:
        importlib.import_module(_OLD_NAME)
    except ImportError:
        plugin = sys.modules[_OLD_NAME] = importlib.import_module("xprof.profile_plugin")
        package = sys.modules.setdefault(_OLD_NAME.partition(".")[0], sys.modules["xprof"])
        vars(package)["profile_plugin"] = plugin


def _warn(error: BaseException) -> None:
    why = f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else ''}"
    say(f"warning: the job runs without Cloud Profiler ({why}). mldiag's captures still reach its dashboard.")
