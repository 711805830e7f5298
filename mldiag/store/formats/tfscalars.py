"""Reads the scalars in a TensorBoard event, without protobuf. ``tfevents`` writes the same messages.

Besides ``simple_value``, a Value may hold {8: tensor, 9: metadata}, with TensorProto {1: dtype, 2: shape,
4: tensor_content, 5: float_val, 6: double_val} and SummaryMetadata {1: PluginData {1: plugin_name}}.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from mldiag.store.formats.protobuf import fields, signed
from mldiag.store.formats.tfevents import unframed

_STARTED = b"\x3a\x02\x08\x01"
_DTYPES = {1: ("<f", 5), 2: ("<d", 6)}  # how a number is packed, and the field that lists them


class Scalar(NamedTuple):
    """One point of a scalar summary."""

    tag: str
    step: int
    time: float
    value: float


def scalars_in(record: bytes) -> list[Scalar]:
    """Returns the scalars in a framed record, or none if it is damaged."""
    try:
        event = dict(_fields(unframed(record)))
        step = signed(event.get(2, 0))
        (time,) = struct.unpack("<d", event.get(1, bytes(8)))
        values = [dict(_fields(value)) for number, value in _fields(event.get(5, b"")) if number == 1]
        return [
            Scalar(value[1].decode(errors="replace"), step, time, number)
            for value in values
            if value.get(1) and (number := _number(value)) is not None
        ]
    except (IndexError, ValueError, TypeError, AttributeError, struct.error):
        return []


def restart_in(record: bytes) -> tuple[int, float] | None:
    """Returns the step and time of a ``purge_step``: Event {7: session_log}, with SessionLog {1: START}."""
    if _STARTED not in record:
        return None
    try:
        event = dict(_fields(unframed(record)))
        started = dict(_fields(event.get(7, b""))).get(1) == 1
        return (signed(event.get(2, 0)), struct.unpack("<d", event.get(1, bytes(8)))[0]) if started else None
    except (IndexError, ValueError, TypeError, struct.error):
        return None


def _number(value: dict[int, Any]) -> float | None:
    if 2 in value:
        return float(struct.unpack("<f", value[2])[0])
    # Some writers give the metadata only with a tag's first value.
    plugin = dict(_fields(dict(_fields(value.get(9, b""))).get(1, b""))).get(1, b"scalars")
    tensor = dict(_fields(value.get(8, b""))) if plugin == b"scalars" else {}
    if tensor.get(1) not in _DTYPES or tensor.get(2):
        return None
    packing, listed = _DTYPES[tensor[1]]
    data = tensor.get(4) or tensor.get(listed) or bytes(struct.calcsize(packing))
    return float(struct.unpack(packing, data)[0])


def _fields(message: bytes) -> list[tuple[int, Any]]:
    """Returns each field's number and value: an int for a varint, and bytes for the rest."""
    return [(n, message[value:end] if end else value) for n, value, end in fields(message, 0, len(message))]
