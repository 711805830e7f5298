"""Reads a log's lines into incidents: errors, each with its traceback, and whether the job got past it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from mldiag.analysis.diagnosis.lines import ParsedLine
from mldiag.analysis.diagnosis.progress import (
    GIVING_UP,
    NEW_TRY,
    RECOVERY,
    RESTART,
    STARTED,
    Progress,
    progress_in,
)
from mldiag.analysis.diagnosis.rules import CAUSE, ENDING, HARMLESS, Rule, RuleBook
from mldiag.analysis.diagnosis.timing import PRECISION, STAMP
from mldiag.model.stacks import is_library

_MOST_OPEN = 400
_LINES_OF_A_MESSAGE = 25
_MOST_FRAMES = 60
_AT_ONCE = 0.3
_STAMP = re.compile(rf"{STAMP}(inf|\d{{1,12}}\.\d+)")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_FRAME = re.compile(r"""[\s|]{0,40}File "[^"]{1,500}", line \d+""")
_DUMPED = re.compile(r"""\s*File "[^"]{1,500}", line \d+ in |.{0,60}\(most recent call first\):$""")
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(_{0,2}[A-Z]\w*|error|timeout|gaierror)(?:\([\w.]+\))?(?::(?: |$)|$)")
_EXCEPTION_ALONE = re.compile(r"(?:\w+\.)*(\w+(?:Error|Exception)|Exception)(?:\([\w.]+\))?: ")
_EXCEPTION_WITHIN = re.compile(r"(?<![\w.])[\w.]{1,200}(?:Error|Exception): ")
_CHAINED = re.compile(r"(During handling of the above)|The above exception was|Original Traceback|Caused by")
_HANDLED = re.compile(r"Exception ignored|--- Logging error ---|Error in atexit|Warning: .*\btraceback\b")
_TROUBLE = re.compile(r"fail|error|exception|could not|unable|cannot")
_UNCAUGHT = re.compile(r"in (?:<module>|_run_module_as_main)$")
_LIBRARY_IMPORT = re.compile(r"""-packages/.*/__init__\.py", line \d+, in <module>""")
_LAUNCHER_RANK = re.compile(
    r"(?:failed \(exitcode: -?\d+\) local_rank:|^\s*rank\s+:"
    r"|\bprocess rank|\bprocess(?= \d+ terminated with)) (\d{1,6})"
)


@dataclass
class Finding:
    line: ParsedLine
    rule: Rule | None  # None for an exception that no rule knows
    exception: str | None = None
    frame: str | None = None  # the innermost outside the libraries
    handled: bool = False  # the next exception of its chain was raised while handling it
    following: list[str] = field(default_factory=list)  # the rest of its message
    calls: list[str] = field(default_factory=list)  # the innermost of a crash


@dataclass
class Incident:
    source: str
    position: int
    ordinary_before: int  # how many plain lines its source had written
    step: int | None
    time: float
    findings: list[Finding] = field(default_factory=list)
    has_traceback: bool = False
    uncaught: bool = False  # its traceback starts at the top of a program
    mild: bool = False  # a warning, or a notice
    recovering: bool = False  # the job said that it would go on
    survived: bool = False  # and progress followed
    at_once: bool = False  # so soon that it may have been output which was waiting in a buffer
    restarted: bool = False
    marks: set[tuple[str, ...]] = field(default_factory=set)
    ended_at: int = 0

    def rule_out(self) -> None:
        """The job surely got past it, whatever its traceback looks like."""
        self.survived, self.uncaught, self.at_once = True, False, False


@dataclass
class IncidentReader:
    incidents: list[Incident] = field(default_factory=list)
    step: int | None = None
    diverged: ParsedLine | None = None  # the first of the non-finite losses that the log ends with
    failed_rank: int | None = None  # by a launcher's word
    last_lines: list[ParsedLine] = field(default_factory=list)


@dataclass
class _Source:
    incident: Incident | None = None
    frames: list[str] | None = None  # while inside a traceback
    context: str = ""
    after_frame: bool = False
    in_crashed_thread: bool = False
    chained: bool = False
    lines_left: int = 0
    ordinary: int = 0
    previous: ParsedLine | None = None


def read_log(lines: Iterable[ParsedLine | None], rules: RuleBook, stepped_after: float) -> IncidentReader:
    """``stepped_after``: a time, if the log has stamps, after which the job is known to have made steps."""
    reader = _Reader(rules)
    for line in lines:
        reader.add(line)
    reading = reader.reading
    reading.incidents = [incident for incident in reading.incidents if incident.findings]
    for incident in reading.incidents:
        if incident.time + PRECISION < stepped_after:
            incident.rule_out()
    return reading


class _Reader:
    def __init__(self, rules: RuleBook) -> None:
        self.reading, self._rules = IncidentReader(), rules
        self._sources: dict[str, _Source] = {}
        self._open: list[Incident] = []  # those that progress has not followed
        self._mark: tuple[str, ...] = ()
        self._position = 0
        self._time, self._progress_at = math.inf, -math.inf
        self._own_prefix: re.Pattern[str] | None = None

    def add(self, line: ParsedLine | None) -> None:
        self._position += 1
        if line is None:
            self._sources = {name: _Source(ordinary=each.ordinary) for name, each in self._sources.items()}
            self._time = math.inf
            return
        if stamped := _STAMP.fullmatch(line.text):
            self._position, self._time = self._position - 1, float(stamped[1])
            return
        if self._own_prefix and (prefix := self._own_prefix.match(line.message)):
            line.message = line.message[prefix.end() :]
        if not line.message.strip() or line.message.startswith(("mldiag: ", "+ ", "++ ")):  # ours, or set -x
            return
        self.reading.last_lines = [*self.reading.last_lines[-2:], line]
        source = self._sources.setdefault(line.source, _Source())
        if not self._is_traceback(line, source):
            self._judge(line, source)
        source.previous = line

    def _is_traceback(self, line: ParsedLine, source: _Source) -> bool:
        """Frames and source code are no evidence, whatever words they hold."""
        message = line.message
        if chain := _CHAINED.match(message):
            source.chained = source.incident is not None
            for finding in source.incident.findings if source.incident and chain[1] else ():
                finding.handled = True
            if "Traceback" not in message:
                return not chain[0].startswith("Caused by")
        if heading := _TRACEBACK.search(message):
            before = message[: heading.start()]
            if before.strip(" |+╭─") and not chain:
                self._judge(
                    ParsedLine(line.text, before, line.source, line.rank, line.host, line.level), source
                )
                if len(before) < 200:  # perhaps a prefix of a kind that we do not know
                    self._own_prefix = re.compile(re.sub(r"\d+", r"\\d+", re.escape(before.rstrip())) + " ?")
            self._begin_traceback(line, source)
            flattened = _EXCEPTION_WITHIN.search(message, heading.end())  # all of it is on this line
            line.message = message[flattened.start() :] if flattened else message
            return not flattened
        if _DUMPED.match(message):
            self._add_dumped(line, source)
            return True
        if _FRAME.match(message):
            if source.frames is None:  # Ray and TensorFlow put frames into a message
                source.chained = source.lines_left > 0
                self._begin_traceback(line, source)
            assert source.frames is not None and source.incident is not None
            source.incident.uncaught |= not source.frames and bool(_UNCAUGHT.search(message))
            source.frames, source.after_frame = [*source.frames[-_MOST_FRAMES:], message.strip(" |")], True
            return True
        if source.frames is None:
            return False
        plain = line.message = message.removeprefix("    | ")  # in an exception group
        is_code = plain[0] in " \t│╭╰^" or (source.after_frame and not _EXCEPTION.match(plain))
        if is_code and _EXCEPTION_ALONE.match(plain.lstrip()) and not source.after_frame:
            line.message, is_code = plain.lstrip(), False
        is_code = is_code and (plain[0] in " \t│╭╰^" or not (line.level or self._rules.match(plain)))
        source.after_frame = False
        return is_code

    def _add_dumped(self, line: ParsedLine, source: _Source) -> None:
        """``faulthandler`` lists each thread's calls, the innermost first. One thread has crashed."""
        if "File " not in line.message:
            source.in_crashed_thread = not line.message.startswith("Thread")
        elif source.in_crashed_thread and source.incident and source.incident.findings:
            crash = source.incident.findings[-1]
            crash.calls = [*crash.calls, line.message.strip()][:2]
            crash.frame = crash.frame or _own_frame([line.message.strip()])

    def _begin_traceback(self, line: ParsedLine, source: _Source) -> None:
        if not (source.chained and source.incident):
            before = source.previous
            source.incident = incident = self._new_incident(line, source)
            if before and not _EXCEPTION_ALONE.match(before.message):
                said = before.message.lower()
                recovering = bool(RECOVERY.search(said) and _TROUBLE.search(said))
                incident.recovering = recovering or bool(_HANDLED.search(before.message))
                incident.mild = before.level == "W" and before.message.endswith(":")
        source.incident.has_traceback = True
        source.frames, source.chained, source.lines_left = [], False, 0

    def _new_incident(self, line: ParsedLine, source: _Source) -> Incident:
        incident = Incident(line.source, self._position, source.ordinary, self.reading.step, self._time)
        incident.marks.add(self._mark)
        self.reading.incidents.append(incident)
        incident.survived = self._time + _AT_ONCE < self._progress_at  # a crash is added out of order
        self._open = [*self._open[-_MOST_OPEN:], incident]
        return incident

    def _judge(self, line: ParsedLine, source: _Source) -> None:
        message, lowered = line.message, line.message.lower()
        exception = _EXCEPTION_ALONE.match(message)
        if source.frames is not None and not exception and (source.frames or not line.level):
            exception = _EXCEPTION.match(message)
        frames = source.frames if exception else None
        if exception:
            source.context = source.context if frames is None else _context(frames)
        elif line.level or (line.text != message and not line.source):
            source.lines_left = min(source.lines_left, 6)
        within_message = source.incident is not None and source.lines_left > 0
        rule = self._rules.match(message, source.context if within_message or frames is not None else "")
        # torchrun gives the local rank first, and the true one at the end of its summary.
        rank = _LAUNCHER_RANK.search(lowered)
        if rank and (self.reading.failed_rank is None or rank[0].lstrip().startswith("rank")):
            self.reading.failed_rank = int(rank[1])
        source.lines_left -= 1
        if rule and rule.role == HARMLESS:
            source.frames = None if exception else source.frames
        elif rule or exception:
            finding = Finding(line, rule, exception[1] if exception else None, _own_frame(frames))
            self._add_finding(finding, source, frames is not None, within_message)
        elif line.level not in ("W", "E", "F", "C") and (progress := progress_in(lowered)):
            source.frames, source.lines_left = None, 0
            self._add_progress(progress, line)
        else:
            self._add_ordinary(line, source, within_message)
        if GIVING_UP.search(lowered):
            self._revive()
        if RESTART.search(lowered):
            for earlier in self.reading.incidents[-_MOST_OPEN:]:
                earlier.restarted = True

    def _add_finding(self, finding: Finding, source: _Source, ends_traceback: bool, joins: bool) -> None:
        line, rule, incident = finding.line, finding.rule, source.incident
        stands_alone = line.level or (rule and rule.role == ENDING and not finding.exception)
        if incident and not any(each.exception for each in incident.findings):
            stands_alone = stands_alone or finding.exception or not (rule and rule.role == CAUSE)
        if incident is None or not (ends_traceback or source.chained or (joins and not stands_alone)):
            incident = self._new_incident(line, source)
            tells_the_end = rule and (rule.role == ENDING or rule.cause == "hang")
            # An orchestrator logs a job's exceptions at INFO, and its own as warnings only if it goes on.
            incident.mild = not tells_the_end and line.level in (
                ("W",) if finding.exception else ("W", "I", "D")
            )
            incident.recovering = not finding.exception and bool(RECOVERY.search(line.message.lower()))
            if source.frames is None:
                source.incident, source.lines_left, source.context = incident, 0, ""
                if rule and rule.role == CAUSE and rule.vague:  # the next lines may say more
                    source.lines_left = 4
        incident.findings.append(finding)
        incident.ended_at = self._position
        if finding.exception:
            source.frames, source.chained, source.lines_left = None, False, _LINES_OF_A_MESSAGE

    def _add_ordinary(self, line: ParsedLine, source: _Source, within_message: bool) -> None:
        incident, lowered = source.incident, line.message.lower()
        if incident and incident.findings:
            if within_message and not line.level and self._position - incident.ended_at <= 2:
                incident.findings[-1].following.append(line.text)
            if self._position - incident.ended_at <= 3 and RECOVERY.search(lowered):
                incident.recovering, source.lines_left = True, 0
        if not line.message[0].isspace() and line.level not in ("E", "F", "C"):
            source.ordinary += 1
        if STARTED.search(lowered):
            for warned in self._open:
                warned.recovering |= warned.mild
        if NEW_TRY.search(lowered):
            for earlier in self._open:
                earlier.rule_out()
            self._open, self.reading.diverged = [], None

    def _add_progress(self, progress: Progress, line: ParsedLine) -> None:
        reading, self._mark = self.reading, progress.mark
        self._progress_at = self._time if self._time < math.inf else self._progress_at
        reading.step = reading.step if progress.step is None else progress.step
        if progress.finite is not None:
            reading.diverged = None if progress.finite else reading.diverged or line
        for incident in self._open:
            same_source = incident.source == line.source
            causes = [finding.rule.cause for finding in incident.findings if finding.rule]
            if reading.diverged and "numerical" in causes:
                continue
            if same_source or not line.source or not incident.source:
                incident.marks.add(progress.mark)
                # Other ranks, and output that was buffered, may show a step or two after the crash.
                # So may a job on a device that has just failed.
                needed = 3 if "hardware" in causes or (incident.has_traceback and not same_source) else 1
                incident.survived = len(incident.marks) > needed + (
                    incident.uncaught or progress.unfinished_bar
                )
                incident.at_once = self._time - incident.time < _AT_ONCE
        self._open = [each for each in self._open if each.at_once or not each.survived]

    def _revive(self) -> None:
        """The job has stopped trying, so the errors that it had put up with count after all."""
        for incident in self.reading.incidents[-4:]:
            if not incident.survived:
                incident.mild = incident.recovering = False


def _context(frames: list[str]) -> str:
    """For a rule's ``within``."""
    importing = any(_LIBRARY_IMPORT.search(frame) for frame in frames)
    return "\n".join([*frames, "importing a library" * importing]).lower()


def _own_frame(frames: list[str] | None) -> str | None:
    return next((frame for frame in reversed(frames or []) if not is_library(frame)), None)
