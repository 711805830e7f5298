"""Measures the time that the training thread waits for a batch of a ``DataLoader`` or of ``tf.data``.

It also has the workers of a ``DataLoader`` sampled.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from typing import Any, Callable

from mldiag.probe import current
from mldiag.probe.hooks.library import LibraryPatcher
from mldiag.probe.hooks.torch_wrapper import watched
from mldiag.probe.recording.clock import now
from mldiag.probe.recording.detection import Detection
from mldiag.probe.sampling import training
from mldiag.probe.sampling.workers import sample_this_worker

LIBRARY = LibraryPatcher("the data loader")
_ITERABLE = 1  # PyTorch's _DatasetKind.Iterable


def _enter_fetch(_detection: Detection, *_: object) -> Callable[[], None]:
    return functools.partial(LIBRARY.call, Detection.waited_for_input, now())


def _fetched(detection: Detection, batches: Any, began_at: float) -> None:
    training.last_loader = (
        batches._num_workers,
        batches._persistent_workers,
        batches._dataset_kind == _ITERABLE,
    )
    detection.waited_for_input(began_at)


def _fetcher_created(_detection: Detection, *_: object, **__: object) -> None:
    recorder = current.recorder
    is_worker = sys.modules["torch.utils.data"].get_worker_info() is not None
    if recorder and is_worker and recorder.job["settings"].get("sample_stacks"):
        with contextlib.suppress(RuntimeError):  # at the limit of threads
            sample_this_worker(recorder.context)


def _patch_torch(torch: Any) -> None:
    loaders, began_at = torch.utils.data.dataloader, threading.local()

    def enter() -> None:
        began_at.value = now()

    def leave(_returned: bool, arguments: tuple[Any, ...], _keywords: object) -> None:
        LIBRARY.call(_fetched, arguments[0], began_at.value)

    loaders._BaseDataLoaderIter.__next__ = watched(loaders._BaseDataLoaderIter.__next__, enter, leave)
    LIBRARY.after(torch.utils.data._utils.fetch._BaseDatasetFetcher, "__init__", _fetcher_created)


PATCHES = {
    "torch": _patch_torch,
    "tensorflow.python.data.ops.iterator_ops": lambda module: LIBRARY.around(
        module.OwnedIterator, "__next__", _enter_fetch
    ),
}
