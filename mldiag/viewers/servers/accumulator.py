"""Loads one folder of event files for TensorBoard, in place of its data server.

TensorBoard's own Python loader computes checksums in Python and converts each scalar to a tensor, which takes
half a minute for a million points. This one samples the scalars first, and leaves all other summaries to
that loader. It follows the data server's rule for restarts: a point replaces those of its tag at the same or
a later step.
"""

from __future__ import annotations

import contextlib
import os
import random
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from tensorboard import data_compat, dataclass_compat
from tensorboard.backend.event_processing import io_wrapper
from tensorboard.backend.event_processing.directory_watcher import DirectoryDeletedError
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.compat.proto import event_pb2, summary_pb2, tensor_pb2, types_pb2
from tensorboard.util import tensor_util

_SHOWN_POINTS = 1000  # TensorBoard draws this many points of a curve
_HEADER, _CHECKSUM_BYTES = struct.Struct("<Q4x"), 4


class _ScalarEvent(NamedTuple):
    """Stands in for TensorBoard's TensorEvent. The tensor is made only for points that are asked for."""

    step: int
    wall_time: float
    value: float

    @property
    def tensor_proto(self) -> Any:
        return tensor_pb2.TensorProto(dtype=types_pb2.DT_FLOAT, float_val=[self.value])


class _SampledCurve:
    """A random sample of one tag's points, which always holds the last. A short curve is kept whole."""

    def __init__(self, generator: random.Random) -> None:
        self._random, self._share = generator.random, 1.0
        self._sample: list[_ScalarEvent] = []
        self._last: tuple[int, float, float] | None = None

    def add(self, step: int, wall_time: float, value: float) -> None:
        last, self._last = self._last, (step, wall_time, value)
        if last is None:
            return
        if step <= last[0]:
            while self._sample and self._sample[-1].step >= step:
                self._sample.pop()
            if len(self._sample) < _SHOWN_POINTS / 2:  # much was replaced, so there is room for more
                self._share = 1.0
        elif self._random() < self._share:
            self._sample.append(_ScalarEvent(*last))
            if len(self._sample) > 2.2 * _SHOWN_POINTS:
                self._sample = [point for point in self._sample if self._random() < 0.5]
                self._share /= 2

    def points(self) -> list[_ScalarEvent]:
        return [*self._sample, _ScalarEvent(*self._last)] if self._last else []


class FastAccumulator(EventAccumulator):  # type: ignore[misc]
    """TensorBoard's accumulator with quick scalars. The capitalized methods are overrides."""

    def __init__(self, path: str, **options: Any) -> None:
        super().__init__(path, **options)
        self._offsets: dict[str, int] = {}
        self._random = random.Random(0)
        self._curves: dict[str, _SampledCurve] = {}
        self._published: dict[str, list[_ScalarEvent]] = {}  # what requests read, in other threads
        self._last_steps: dict[str, int] = {}  # of what TensorBoard's own loader was given
        self._first_metadata: dict[str, Any] = {}

    def Reload(self) -> FastAccumulator:
        try:
            paths = [os.path.join(self.path, name) for name in sorted(os.listdir(self.path))]
        except FileNotFoundError:
            raise DirectoryDeletedError(self.path) from None
        if self._offsets.keys() - paths:  # a mirror replaces a file whose points have been corrected
            self._offsets, self._curves = {}, {tag: _SampledCurve(self._random) for tag in self._curves}
        changed: dict[str, Any] = {}
        for path in filter(io_wrapper.IsSummaryEventsFile, paths):
            with contextlib.suppress(OSError):
                for record in self._new_records(path):
                    # One damaged event must not hide the rest, nor end TensorBoard's loading thread.
                    try:
                        self._take(event_pb2.Event.FromString(record), changed)
                    except (DecodeError, ValueError, TypeError, KeyError, IndexError):
                        continue
        # Only now, so that a page never opens on half a curve.
        self._published |= {tag: self._curves[tag].points() for tag in changed}
        for first in filter(None, changed.values()):
            self._pass_on(first)
        return self

    def Tensors(self, tag: str) -> Any:
        return self._published.get(tag) or super().Tensors(tag)

    def FirstEventTimestamp(self) -> float:
        if self._first_event_timestamp is None:  # TensorBoard's own would start reading the files again
            raise ValueError("No event has been loaded yet.")
        return float(self._first_event_timestamp)

    def _ProcessTensor(self, tag: str, wall_time: float, step: int, tensor: Any) -> None:
        if step <= self._last_steps.get(tag, step - 1):
            self.tensors_by_tag[tag].FilterItems(lambda event: event.step < step)
        self._last_steps[tag] = step
        super()._ProcessTensor(tag, wall_time, step, tensor)

    def _new_records(self, path: str) -> Iterator[bytes]:
        """The payloads of the whole records that were added since the last call."""
        offset, size = self._offsets.get(path, 0), os.path.getsize(path)
        if offset >= size:
            return
        with open(path, "rb") as file:
            file.seek(offset)
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                (length,) = _HEADER.unpack(header)
                offset += _HEADER.size + length + _CHECKSUM_BYTES
                if offset > size:
                    return
                self._offsets[path] = offset
                yield file.read(length + _CHECKSUM_BYTES)[:length]

    def _take(self, event: Any, changed: dict[str, Any]) -> None:
        """Loads one event. ``changed`` gains each scalar's tag, and for a new tag its first event."""
        step, wall_time, others = event.step, event.wall_time, []
        if self._first_event_timestamp is None:
            self._first_event_timestamp: float | None = wall_time
        if not event.HasField("summary"):
            self._pass_on(event)
            return
        for value in event.summary.value:
            tag = value.tag
            curve = self._curves.get(tag)
            if value.HasField("simple_value"):
                number = value.simple_value
            elif value.HasField("tensor") and (curve or value.metadata.plugin_data.plugin_name == "scalars"):
                number = float(tensor_util.make_ndarray(value.tensor).item())
            else:
                if curve is None:
                    others.append(value)
                continue
            if curve is None:
                if tag in self._last_steps:  # a tag keeps the kind of its first value
                    continue
                curve = self._curves[tag] = _SampledCurve(self._random)
                changed[tag] = _event_of(event, [value])
            elif tag not in changed:
                changed[tag] = None
            curve.add(step, wall_time, number)
        if others:
            self._pass_on(_event_of(event, others))

    def _pass_on(self, event: Any) -> None:
        for migrated in dataclass_compat.migrate_event(
            data_compat.migrate_event(event), self._first_metadata
        ):
            self._ProcessEvent(migrated)


def _event_of(event: Any, values: list[Any]) -> Any:
    return event_pb2.Event(
        step=event.step, wall_time=event.wall_time, summary=summary_pb2.Summary(value=values)
    )
