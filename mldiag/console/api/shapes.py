"""Types that several routes share."""

from __future__ import annotations

from typing import Literal

Number = float | Literal["NaN", "Infinity", "-Infinity"]
