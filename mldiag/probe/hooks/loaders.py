"""Measures the time that the training thread waits for a batch of a ``DataLoader`` or of ``tf.data``."""

from __future__ import annotations

import functools
import threading
from typing import Any, Callable

from mldiag.probe.hooks.library import LibraryPatcher
from mldiag.probe.hooks.torch_wrapper import watched
from mldiag.probe.recording.clock import now
from mldiag.probe.recording.detection import Detection

LIBRARY = LibraryPatcher("the data loader")


def _enter_fetch(_detection: Detection, *_: object) -> Callable[[], None]:
    return functools.partial(LIBRARY.call, Detection.waited_for_input, now())


def _patch_torch(torch: Any) -> None:
    kind, began_at = torch.utils.data.dataloader._BaseDataLoaderIter, threading.local()

    def enter() -> None:
        began_at.value = now()

    kind.__next__ = watched(
        kind.__next__, enter, lambda *_: LIBRARY.call(Detection.waited_for_input, began_at.value)
    )


PATCHES = {
    "torch": _patch_torch,
    "tensorflow.python.data.ops.iterator_ops": lambda module: LIBRARY.around(
        module.OwnedIterator, "__next__", _enter_fetch
    ),
}
