"""Reads torch_xla's lazy tensors once the script's own ``sync`` has computed them.

Reading one sooner would compile and run its graph a second time, collectives included.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

from mldiag.probe.devices import Fetch

_unsynced: set[threading.Event] = set()


def snapshot(values: list[Any]) -> Fetch:
    """Keeps the tensors' present values until the script's next ``sync`` has computed them."""
    held = [_hold(value) for value in values]
    synced = threading.Event()
    if any(map(_is_lazy, held)):
        _unsynced.add(synced)
        sys.modules["torch_xla.core.xla_model"].add_step_closure(synced.set)
    else:
        synced.set()

    def fetch() -> list[float]:
        synced.wait()
        _unsynced.discard(synced)
        if any(map(_is_lazy, held)):
            raise ValueError("the script never computed it; call torch_xla.sync() after recording it")
        return [float(tensor.cpu().item()) for tensor in held]

    return fetch


def stop_waiting() -> None:
    """Ends all waits when the run ends, since no further ``sync`` will come."""
    for synced in list(_unsynced):
        synced.set()


def _hold(value: Any) -> Any:
    """Returns a tensor that keeps the present value. A copy is the last resort: it changes the graph."""
    torch = sys.modules["torch"]
    if torch._is_functional_tensor(value) and (value.is_inference() or not value._version):
        torch._sync(value)
        return torch._from_functional_tensor(value)  # a change in place replaces it, and leaves it as it is
    # The script changes it in place, so a later step overwrites its buffer. Copying a computed value on the
    # device would add an execution to a ``sync`` that has nothing else to do.
    return value.detach().clone() if _is_lazy(value) else value.detach().cpu()


def _is_lazy(tensor: Any) -> bool:
    return bool(sys.modules["torch_xla"]._XLAC._check_tensor_need_materialization([tensor])[0])
