"""Recognizes lines which show that a job kept going: step counters, losses, retries and restarts."""

from __future__ import annotations

import re
from typing import NamedTuple

_COUNTER = re.compile(
    r"""(?<![a-z/.-])(?<!max_)(?<!num_)(?<!total_)(?<!warmup_)"""
    r"""(step|iter|iteration|epoch|batch|round|update|episode|shard|part|it)s?["']?"""
    r"[ :=#\[(]{1,12}(\d[\d,]{0,15})"
)
_BAR = re.compile(r"(\d{1,12})/(\d+) +(?:\[[\d=.>]|━)")
_LOSS = re.compile(
    r"""loss(?!.?scal)[\w/]{0,30}["']?[ :=(]{1,8}(?:tensor\()?(-?(?:nan|inf)\b|-?\d[\d.e+-]*)"""
)
_NOT_PROGRESS = re.compile(
    r"\b(?:sav(?:e|ed|ing)|checkpoint\w*|resum\w+|restor\w+|fail\w*|error|abort\w*|cancel\w*|stopp\w+|last"
    r"|exit\w*|kill\w*|terminat\w+|wait\w*|stuck|job step|wandb)\b"
)
# The job says that it is handling an error, or that it has given up.
RECOVERY = re.compile(
    r"\b(?:retrying|will (?:be )?retr(?:y|ied)|retry (?:in|after) \d|retry \W?\d|trying again|fell back"
    r"|fall(?:ing|s)? ?back|continuing|proceeding|skipping|ignoring|(?<!exception )ignored|from scratch"
    r"|(?:reducing|halving|lowering) (?:the )?batch|starting fresh|recovered|succeeded (?:after|on)"
    r"|non-?fatal|not fatal|harmless|disabling|attempting to recover|using .{1,40} instead"
    r"|trying batch size|offline mode|restarting worker group)\b"
)
GIVING_UP = re.compile(
    r"\b(?:giv(?:ing|e) up|gave up|(?:retries|attempts) (?:exhausted|exceeded|failed)|no retries left"
    r"|exhausted .{0,20}retries|after \d+ (?:attempts|retries|tries)|not retrying|retry\(total=0"
    r"|too many (?:\w+ ){0,2}(?:failures|errors|retries)|\d+ consecutive"
    r"|max(?:imum)? (?:number of )?(?:retries|restarts|attempts))\b"
)
STARTED = re.compile(r"\b(?:successfully (?:assigned|pulled)|started container|job is running)\b")
NEW_TRY = re.compile(r"\bstarting attempt \d+ of \d")
RESTART = re.compile(r"\b(?:resum(?:ed|ing)|restor(?:ed|ing) from|restarted|starting attempt [2-9])\b")


class ProgressSign(NamedTuple):
    """What one line shows of a job's progress."""

    mark: tuple[str, ...]  # its counters, which stay the same when a progress bar is merely redrawn
    step: int | None
    finite: bool | None  # whether its loss is finite, if it shows one
    unfinished_bar: bool  # an unfinished bar is redrawn once more as the job dies


def progress_in(lowered: str) -> ProgressSign | None:
    counters, bars, losses = _COUNTER.findall(lowered), _BAR.findall(lowered), _LOSS.findall(lowered)
    if not (counters or bars or losses) or _NOT_PROGRESS.search(lowered):
        return None
    steps = [int(number.replace(",", "")) for name, number in counters if name.startswith(("step", "it"))]
    mark = (*(number for _, number in counters), *(done for done, _ in bars)) or tuple(losses)
    finite = losses[-1].lstrip("-")[0].isdigit() if losses else None
    return ProgressSign(mark, steps[-1] if steps else None, finite, any(done != of for done, of in bars))
