"""Writes and reads TensorBoard's event files with its own code."""

import struct
import sys
import types

from tensorboard.compat.proto import event_pb2

from mldiag.store.formats.tfevents import masked_crc


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return length + masked_crc(length) + payload + masked_crc(payload)


def scalar_record(tag, number):
    summary = {"value": [{"tag": tag, "simple_value": number}]}
    return framed(event_pb2.Event(step=number, wall_time=1, summary=summary).SerializeToString())


def read_events(folder):
    """Reads a folder as TensorBoard does without TensorFlow, which takes ten seconds to import."""
    sys.modules.setdefault("tensorboard.compat.notf", types.ModuleType("notf"))  # TensorBoard's own switch
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder)).Reload()
