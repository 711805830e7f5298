"""Tells the agent which TensorBoard event files the script writes, and has them flushed sooner.

The agent reads the files. That sees every way to write a scalar, such as inside ``tf.function``.
"""

from __future__ import annotations

import functools
import inspect
import os
import weakref
from typing import Any, Callable

from mldiag.probe.hooks.library import LibraryPatcher
from mldiag.probe.recording.detection import Detection
from mldiag.probe.safety import hide_frame

LIBRARY = LibraryPatcher("the TensorBoard writer")
FLUSH_SECONDS = 1  # writers hold events back for two minutes, which a kill would lose

_known: weakref.WeakKeyDictionary[Any, Detection] = weakref.WeakKeyDictionary()


def _is_local(folder: Any) -> bool:
    return "://" not in str(folder)


def _writes(detection: Detection, writer: Any, *_: Any, **__: Any) -> None:
    """Reports a writer's file. This runs on each event too, because a writer may be older than the run."""
    if _known.get(writer) is not detection:
        _known[writer] = detection
        path = getattr(writer, "_ev_writer", writer)._file_name  # tensorboardX has one more layer
        if _is_local(path):
            detection.found_summaries(*os.path.split(path))


def _opens(_detection: Detection, arguments: dict[str, Any]) -> None:
    if _is_local(arguments["logdir"]):
        arguments["flush_secs"] = min(arguments["flush_secs"], FLUSH_SECONDS)


def _tensorflow_opens(detection: Detection, arguments: dict[str, Any]) -> None:
    if hasattr(arguments["logdir"], "numpy"):  # in a graph, the folder is not known yet
        folder, millis = os.fsdecode(arguments["logdir"].numpy()), arguments["flush_millis"]
        if _is_local(folder):
            arguments["flush_millis"] = min(int(millis), 1000 * FLUSH_SECONDS)
            detection.found_summaries(folder, f".{os.uname().nodename}.{os.getpid()}.")


def _adjust(owner: Any, name: str, hook: Callable[[Detection, dict[str, Any]], None]) -> None:
    """Lets ``hook`` change the arguments of each call of ``owner.name``."""
    real = getattr(owner, name)
    signature = inspect.signature(real)

    def adjusted(detection: Detection, arguments: Any, keywords: Any) -> Any:
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError:  # let the library raise its own error
            return None
        bound.apply_defaults()
        hook(detection, bound.arguments)
        return bound.args, bound.kwargs

    @functools.wraps(real)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        arguments, keywords = LIBRARY.call(adjusted, arguments, keywords) or (arguments, keywords)
        try:
            return real(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise

    setattr(owner, name, wrapper)


def _patch_python_writer(module: Any) -> None:
    _adjust(module.EventFileWriter, "__init__", _opens)
    LIBRARY.after(module.EventFileWriter, "__init__", _writes)
    LIBRARY.before(module.EventFileWriter, "add_event", _writes)


PATCHES = {
    "tensorboard.summary.writer.event_file_writer": _patch_python_writer,  # PyTorch's
    "tensorboardX.event_file_writer": _patch_python_writer,
    "tensorflow.python.ops.gen_summary_ops": lambda module: _adjust(
        module, "create_summary_file_writer", _tensorflow_opens
    ),
}
