"""Derives a metric's section of the page, its unit and its sort order from its name."""

from __future__ import annotations

import re
from typing import Literal, get_args

from mldiag.model import names
from mldiag.model.margins import goal_of
from mldiag.store.series import SPEEDS

Section = Literal["model", "logs", "performance", "step_parts", "system"]
Unit = Literal["seconds", "bytes", "bytes_per_second", "percent", "watts"]

_UNITS: dict[str, Unit] = {
    "_bytes": "bytes",
    "_bytes_per_s": "bytes_per_second",
    "_percent": "percent",
    "_seconds": "seconds",
    "_watts": "watts",
}
_RATES = ("_per_s", "_per_sec", "_per_second")
_FIRST = ("loss", names.STEP_TIME)


def section_of(name: str, group: str) -> Section:
    if group == names.SYSTEM:
        return "system"
    if group == names.LOG_METRIC:
        return "logs"
    if group == names.STEP_PARTS:
        return "step_parts"
    is_speed = name.rpartition("/")[2] in SPEEDS or name.endswith(_RATES)
    return "performance" if is_speed or group in names.TIMING_GROUPS else "model"


def unit_of(name: str, group: str | None = None) -> Unit | None:
    if name == names.STEP_TIME or group in (*names.TIMING_GROUPS, names.STEP_PARTS):
        return "seconds"
    return next((unit for ending, unit in _UNITS.items() if name.endswith(ending)), None)


def unit_of_last_value(name: str) -> Unit | None:
    """Like ``unit_of``, for a metric of the index, which does not record the group."""
    is_timed = name.startswith((f"{names.STEP_TIME}/", names.PHASE_PREFIX, names.PART_PREFIX))
    return "seconds" if is_timed else unit_of(name)


def goal_by_name(name: str) -> str | None:
    return "min" if names.is_loss(name) else goal_of(name)


def sort_key(name: str, section: Section) -> tuple[int, bool, bool, list[str]]:
    """Sorts by section, with losses and step time first, and ``gpu/2`` before ``gpu/10``."""
    pieces = [piece.zfill(20) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", name))]
    return get_args(Section).index(section), name not in _FIRST, not name.lower().endswith("loss"), pieces
