"""Extracts the number that follows a word in a line. Users give the word, never a pattern."""

from __future__ import annotations

import re

LARGEST_STEP = 2**63 - 1
# "loss" is not the end of "val_loss", "eval/loss" or "val loss".
_ALONE = r"(?<![\w/.@-])" + "".join(
    rf"(?<!\b{word} )" for word in ("val", "valid", "validation", "eval", "evaluation", "test")
)
# Every repeat is bounded, so that a line costs time in proportion to its length.
_BETWEEN = r"""(?:\\?["'\])])?(?:[ \t]{0,20}(?:[=:]|->)[ \t]{0,20}|[ \t]{1,20})(?:\\?["'])?"""
_WRAPPER = r"(?:(?:tf\.tensor|tensor|array|devicearray|np\.[a-z]{3,5}[0-9]{1,2})\()?\[{0,2} {0,10}"
_NUMBER = (
    r"([-+]?(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,6}(?![0-9])(?:\.[0-9]{1,40})?"
    r"|(?:[0-9]{1,40}(?:\.[0-9]{0,60})?|\.[0-9]{1,60})(?![0-9])(?:e[-+]?[0-9]{1,3})?"
    r"|(?:nan|infinity|inf)(?![a-z])))"
)


class NumberAfter:
    """Finds the number after one word, in the forms in which training scripts print it."""

    def __init__(self, word: str) -> None:
        literal = re.escape(word)
        pattern = f"(?={literal}){_ALONE}{literal}{_BETWEEN}{_WRAPPER}{_NUMBER}"
        self._pattern = re.compile(pattern, re.IGNORECASE)

    def value(self, line: str) -> float | None:
        """Returns the first such number in the line, or None."""
        match = self._pattern.search(line)
        try:
            return float(match[1].replace(",", "")) if match else None
        except ValueError:  # ignoring case lets a Turkish i into "inf"
            return None

    def step(self, line: str) -> int | None:
        """Returns the first such number that is whole, because "step 0.25 s" is a duration."""
        for match in self._pattern.finditer(line):
            digits = match[1].replace(",", "").removesuffix(".").removesuffix(".0")
            if digits.isdecimal() and int(digits) <= LARGEST_STEP:
                return int(digits)
        return None
