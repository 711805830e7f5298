"""Parses a gate's margins: by how much a run may be worse than its baseline."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Mapping

from mldiag.model.errors import SettingError
from mldiag.model.names import words_of

LAST_GOOD, PINNED = "last-good", "pinned"
_LOWER_IS_BETTER = re.compile(
    r"loss|error|perplexity|latency|\b(err\d*|ppl|nll|r?mse|mae|mape|wer|cer|fid)\b"
)
_HIGHER_IS_BETTER = re.compile(
    r"accuracy|precision|recall|reward|rouge|bleu|throughput"
    r"|\b((val|test|train)?acc\d*|f1|(roc|pr)?auc|au ?roc|m ?ap|m? ?io ?u|dice|r2|mfu|tflops)\b"
)
_NEGATED = re.compile(r"\bneg (mean|median|root|max|log loss)\b")  # scikit-learn's scorers
_AMOUNT = re.compile(r"([+-]?)\s*((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e-?[0-9]{1,2})?)\s*(%?)")


@dataclass(frozen=True)
class MetricMargin:
    """How far one metric may move in its worse direction."""

    name: str
    amount: float
    is_share: bool  # of the baseline's value
    may_rise: bool  # by the amount; otherwise it may fall by it

    def __str__(self) -> str:
        amount = f"{100 * self.amount:g}%" if self.is_share else f"{self.amount:g}"
        return f"{'+' if self.may_rise else '-'}{amount}"


@dataclass(frozen=True)
class Margins:
    """How much slower, larger in memory and worse in its metrics a run may be."""

    slower: float | None = None  # a share
    more_memory: float | None = None
    worse: tuple[MetricMargin, ...] = ()

    def __bool__(self) -> bool:
        return self.slower is not None or self.more_memory is not None or bool(self.worse)


def parse_margins(slower: object = None, more_memory: object = None, worse: object = None) -> Margins:
    """Parse a gate's margins. ``worse`` is a mapping, a list, or text such as ``loss=5%,acc=0.01``."""
    if isinstance(worse, Mapping):
        pairs = [(str(name), str(amount)) for name, amount in worse.items()]
    else:
        texts = worse if isinstance(worse, (list, tuple)) else str(worse or "").split(",")
        pairs = [str(text).rpartition("=")[::2] for text in texts if str(text).strip()]
    metrics = tuple(_metric_margin(name.strip(), amount) for name, amount in pairs)
    return Margins(_share("slower", slower), _share("more_memory", more_memory), metrics)


def parse_on_regression(value: object) -> str:
    text = str(value).strip().lower()
    if text not in ("fail", "warn"):
        raise SettingError(f"on_regression is fail or warn, not {value!r}.")
    return text


def baseline_word(reference: str) -> str:
    """Normalize the spelling of "last-good" and "pinned". Anything else names a run, and is kept."""
    word = re.sub(r"[ _]", "-", reference.strip().lower())
    return word if word in (LAST_GOOD, PINNED) else reference


def _share(name: str, value: object) -> float | None:
    text = "" if value is None else str(value).strip().lower()
    if text in ("", "off", "none"):
        return None
    found = _AMOUNT.fullmatch(text)
    if not found or found[1] == "-" or not found[3] or not math.isfinite(float(found[2])):
        raise SettingError(
            f"The margin for {name} is a percentage with its sign, such as 10%, not {value!r}."
        )
    return float(found[2]) / 100


def goal_of(name: str) -> str | None:
    """Return whether a metric is best at its "min" or its "max", if its name shows that."""
    words = words_of(name)
    lower, higher = bool(_LOWER_IS_BETTER.search(words)), bool(_HIGHER_IS_BETTER.search(words))
    if lower == higher:
        return None
    return "min" if lower and not _NEGATED.search(words) else "max"


def _metric_margin(name: str, text: str) -> MetricMargin:
    found = _AMOUNT.fullmatch(text.strip().lower())
    if not name or not found:
        given = f"{name}={text}" if name else text
        raise SettingError(f"Write a metric and its margin, such as loss=5% or accuracy=0.01, not {given!r}.")
    goal = goal_of(name)
    if not found[1] and goal is None:
        raise SettingError(
            f"The name {name!r} does not say which way is worse. Write +{text.strip()} if it may rise by "
            f"that much, or -{text.strip()} if it may fall."
        )
    amount = float(found[2]) / (100 if found[3] else 1)
    return MetricMargin(name, amount, bool(found[3]), found[1] == "+" if found[1] else goal == "min")
