"""Groups lines into shapes, holds a shape's first lines until they make a curve, and names its series."""

from __future__ import annotations

import collections
from collections.abc import Hashable

from mldiag.analysis.printed import evidence
from mldiag.analysis.printed.layout import Field, Layout, Reading
from mldiag.analysis.printed.series import PrintedPoint, Series
from mldiag.analysis.printed.turns import Turns
from mldiag.analysis.printed.vocabulary import HELD_OUT, Level
from mldiag.model import names

MAX_SERIES = 200
_KEPT_FOR_LOSSES = 20  # of those
_MAX_WAITING = 200  # shapes that are not curves yet
_MAX_HELD = 24  # lines of each
_MAX_VARIANTS = 16  # sets of fields in one shape
_MAX_ALIKE = 20  # shapes with a field in common that a new line is compared with
_MAX_DOUBTFUL = 100  # fields of one shape
_STEP_LEVELS = (Level.GLOBAL_STEP, Level.STEP, Level.BATCH)

# mldiag gives these a unit or computes with them, and a printed number's unit is not known.
_RESERVED = (names.STEP_TIME, "throughput", "latency", "tflops", "mfu", "examples_per_step", "flops_per_step")
_RESERVED_GROUPS = (names.SYSTEM_PREFIX, names.PART_PREFIX, names.PHASE_PREFIX, "log/", names.STEP_TIME + "/")


class Shape:
    """The lines of one print statement, as far as that can be told."""

    def __init__(self, layout: Layout, section: str, follows_training: bool) -> None:
        self.key = _key_of(layout)
        self.variants = {layout.spellings}
        self.section = section  # of the heading above its first line
        self.follows_training = follows_training
        self.held: list[Reading] = []
        self.last: Reading | None = None
        self.recent: collections.deque[object] = collections.deque(maxlen=16)
        self.is_curve = self.is_forgotten = False
        self.is_result = False  # whether it is released only because the job has ended
        self.is_mixed = False  # whether its lines are about several things in turn
        self.only_item: str | None = None  # the first of those things, if its lines number them
        # The values of fields that have only been constant, or only repeated another line's, so far.
        self.doubtful: dict[str, list[tuple[Reading, float]]] = {}
        self.level: Level | None = None  # of the counter that gives its steps
        self.has_own_counter = True  # or else a heading gives them
        self.series: dict[str, Series] = {}

    def choose_counter(self, first: Reading, second: Reading) -> None:
        """Takes the steps from the most precise counter that moved between two lines."""
        moved = [level for level, count in second.counts.items() if first.counts.get(level) != count]
        if moved:
            self.level = moved[0]
        elif first.epoch not in (None, second.epoch):
            self.level, self.has_own_counter = Level.EPOCH, False
        elif first.heading_step not in (None, second.heading_step) and not second.counts:
            self.level, self.has_own_counter = Level.STEP, False
        else:
            own = (each.level for each in second.layout.counters if each.spelling)
            self.level = next(own, None)

    def is_other_item(self, reading: Reading) -> bool:
        """Whether a line is another item's, where items such as clients take turns at each step or epoch."""
        last = self.last
        if self.only_item is None and last and last.place == reading.place and last.item != reading.item:
            self.only_item = last.item if last.rank == reading.rank else None
        return self.only_item not in (None, reading.item)

    def step_of(self, reading: Reading) -> int | None:
        if not self.has_own_counter:
            return reading.epoch if self.level == Level.EPOCH else reading.heading_step
        count = None if self.level is None else reading.counts.get(self.level)
        return count if isinstance(count, int) else None


class Shapes:
    """All shapes of one log, and their series."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, list[Shape]] = {}
        self._waiting: dict[Shape, None] = {}  # the oldest first
        self._names: set[str] = set()
        self._turns: Turns[Shape] = Turns()
        self._recent: collections.deque[tuple[Shape, Reading]] = collections.deque(maxlen=6)
        self.has_training_loss = False

    def find(self, reading: Reading) -> Shape | None:
        """Returns the shape that a line continues, if there is one."""
        spellings = reading.layout.spellings
        shapes = self._by_key.get(_key_of(reading.layout), [])
        alike = [shape for shape in shapes if any(not spellings.isdisjoint(each) for each in shape.variants)]
        for shape in alike:
            if spellings in shape.variants:
                return shape
        for shape in alike[:_MAX_ALIKE]:
            is_variant = reading.layout.is_bar or any(_is_variant(spellings, each) for each in shape.variants)
            if is_variant and not _conflicts(shape, reading):
                if len(shape.variants) < _MAX_VARIANTS:
                    shape.variants.add(spellings)
                return shape
        return None

    def create(self, layout: Layout, section: str) -> Shape:
        shape = Shape(layout, section, follows_training=bool(self._names))
        self._by_key.setdefault(shape.key, []).append(shape)
        self._waiting[shape] = None
        if len(self._waiting) > _MAX_WAITING:
            self._forget(next(iter(self._waiting)))
        return shape

    def add(self, shape: Shape, reading: Reading) -> list[PrintedPoint]:
        rival = self._turns.rival_of(shape, reading, shape.section, has_loss=self.has_training_loss)
        for mixed in (rival, shape) if rival else ():
            if not mixed.is_curve:
                mixed.is_mixed, mixed.held = True, []
        if shape.is_mixed or rival is shape or (reading.item and shape.is_other_item(reading)):
            return []
        shape.last = reading
        if not shape.series.keys() >= reading.layout.names:
            reading.repeated = self._repeated_in(shape, reading)
        self._recent.append((shape, reading))
        if shape.is_curve:
            return self._points(shape, reading)
        own = [each for each in shape.held if each.rank == reading.rank]
        if own and (own[-1].values, own[-1].place) == (reading.values, reading.place):
            return []
        shape.held.append(reading)
        if evidence.is_curve([*own, reading], self._names):
            return self._release(shape, own[0] if own else reading, reading)
        if len(shape.held) > _MAX_HELD:
            del shape.held[0]
        return []

    def finish(self, trained_at: float) -> list[PrintedPoint]:
        """Returns the results that were printed too seldom to be curves."""
        points = []
        for shape in list(self._waiting):
            last = shape.held[-1] if shape.held else None
            follows_training = shape.follows_training or bool(last and shape.held[0].at > trained_at)
            if last and evidence.is_result(shape.held, self._names, follows_training=follows_training):
                shape.is_result = True
                points += self._release(shape, shape.held[0], last)
        return points

    def _repeated_in(self, shape: Shape, reading: Reading) -> frozenset[str]:
        """The names whose values other kinds of line have just given, as when a line sums those up."""
        given = {
            pair
            for other, earlier in self._recent
            if other is not shape and not other.is_mixed and earlier.rank == reading.rank
            for pair in zip(earlier.layout.meanings, earlier.values, strict=True)
        }
        own = zip(reading.layout.fields, reading.layout.meanings, reading.values, strict=True)
        return frozenset(each.name for each, meaning, value in own if value and (meaning, value) in given)

    def _release(self, shape: Shape, first: Reading, last: Reading) -> list[PrintedPoint]:
        shape.choose_counter(first, last)
        shape.is_curve = True
        del self._waiting[shape]
        held, shape.held = shape.held, []
        points = [point for reading in held for point in self._points(shape, reading)]
        if not shape.series:
            self._forget(shape)
        return points

    def _forget(self, shape: Shape) -> None:
        self._waiting.pop(shape, None)
        self._by_key[shape.key].remove(shape)
        if not self._by_key[shape.key]:
            del self._by_key[shape.key]
        shape.is_forgotten, shape.held = True, []

    def _points(self, shape: Shape, reading: Reading) -> list[PrintedPoint]:
        # Ranks do not always print in turn.
        if shape.has_own_counter and shape.level in _STEP_LEVELS and not reading.layout.is_bar:
            if (line := (reading.place, reading.values, reading.rank)) in shape.recent:
                return []
            shape.recent.append(line)
        points, step = [], shape.step_of(reading)
        for each, value in zip(reading.layout.fields, reading.values, strict=True):
            if series := shape.series.get(each.name):
                if point := series.point(reading, value, step):
                    points.append(point)
                continue
            held = self._admit(shape, each, value, reading)
            if held and (series := self._start(shape, each, held[0][0])):
                points += filter(None, [series.point(*pair, shape.step_of(pair[0])) for pair in held])
        return points

    def _admit(
        self, shape: Shape, each: Field, value: float, reading: Reading
    ) -> list[tuple[Reading, float]]:
        """Returns a field's values so far once they deserve a series, and until then nothing."""
        if not evidence.is_plausible(each, value) or (shape.is_result and not evidence.is_well_known(each)):
            return []
        if self.has_training_loss and each.is_doubtful_beside_a_loss:
            return []
        held = [*shape.doubtful.pop(each.name, [])[1 - _MAX_HELD :], (reading, value)]
        is_constant = held[0][1] == value and not shape.is_result and evidence.may_be_setting(each, value)
        if not is_constant and each.name not in reading.repeated:
            return held
        if len(shape.doubtful) < _MAX_DOUBTFUL:
            shape.doubtful[each.name] = held
        return []

    def _start(self, shape: Shape, each: Field, reading: Reading) -> Series | None:
        if len(self._names) >= MAX_SERIES - (0 if names.is_loss(each.name) else _KEPT_FOR_LOSSES):
            return None
        name = each.on(shape.section).name if shape.section in HELD_OUT else each.name
        if name in _RESERVED or name.startswith(_RESERVED_GROUPS):
            name = "printed_" + name.replace("/", "_")
        choices = [name, f"epoch_{name}"] if shape.level == Level.EPOCH else [name]
        if names.is_loss(name) or (reading.layout.has_objective and not self.has_training_loss):
            choices += (f"{name}_{number}" for number in range(2, 10))
        for choice in choices:
            if choice not in self._names:
                self._names.add(choice)
                self.has_training_loss |= names.is_loss(choice) and not names.is_held_out(choice)
                shape.series[each.name] = Series(choice, reading)
                return shape.series[each.name]
        return None


def _key_of(layout: Layout) -> Hashable:
    counter = layout.counters[0] if layout.counters else None
    return layout.label, layout.is_bar, counter and (counter.level, counter.spelling)


def _is_variant(one: frozenset[str], other: frozenset[str]) -> bool:
    """Whether one line could be the other with some fields gained or lost."""
    return one <= other or other <= one or 2 * len(one & other) >= len(one | other)


def _conflicts(shape: Shape, reading: Reading) -> bool:
    """Whether a line gives another value for the step that the shape's latest line was about."""
    last = shape.last
    if not last or not reading.counts or last.place != reading.place or reading.layout.is_bar:
        return False
    known = last.by_name()
    return last.rank == reading.rank and any(
        known.get(n, value) != value for n, value in reading.by_name().items()
    )
