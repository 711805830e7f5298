"""Groups a log's lines into incidents: errors with their tracebacks, and whether the job survived them."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from mldiag.analysis.diagnosis import progress
from mldiag.analysis.diagnosis.lines import ParsedLine
from mldiag.analysis.diagnosis.rules import CAUSE, ENDING, HARMLESS, FailureRule, RuleBook
from mldiag.analysis.diagnosis.timing import PRECISION, STAMP
from mldiag.model.stacks import is_library

_MAX_OPEN = 400
_MESSAGE_LINES = 25
_MAX_FRAMES = 60
_BUFFER_SECONDS = 0.3  # seconds for which output may wait in a buffer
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
class ErrorLine:
    """A line that matched a rule or names an exception."""

    line: ParsedLine
    rule: FailureRule | None  # None for an exception that no rule knows
    exception: str | None = None
    frame: str | None = None  # the innermost frame that is not a library's
    handled: bool = False  # the next exception of its chain was raised while handling it
    following: list[str] = field(default_factory=list)  # the rest of its message
    calls: list[str] = field(default_factory=list)  # the innermost calls of a native crash


@dataclass
class Incident:
    """One error in a log, with its chained exceptions and what the job did afterwards."""

    source: str
    position: int
    ordinary_before: int  # how many plain lines its source had written
    step: int | None
    time: float
    error_lines: list[ErrorLine] = field(default_factory=list)
    has_traceback: bool = False
    uncaught: bool = False  # its traceback starts at the top of a program
    mild: bool = False  # a warning, or a notice
    recovering: bool = False  # the job said that it would go on
    survived: bool = False  # and progress followed
    maybe_buffered: bool = False  # that progress came so soon that it may have been buffered output
    restarted: bool = False
    marks: set[tuple[str, ...]] = field(default_factory=set)  # the progress counters seen since
    ended_at: int = 0

    def rule_out(self) -> None:
        """Record that the job certainly survived this error, whatever its traceback looks like."""
        self.survived, self.uncaught, self.maybe_buffered = True, False, False


@dataclass
class LogIncidents:
    """What was found in one log."""

    incidents: list[Incident] = field(default_factory=list)
    step: int | None = None
    diverged: ParsedLine | None = None  # the first of the non-finite losses that the log ends with
    failed_rank: int | None = None  # as the launcher reports it
    last_lines: list[ParsedLine] = field(default_factory=list)


@dataclass
class _SourceState:
    """The parser's state for one writer, such as a rank, whose lines are interleaved with others'."""

    incident: Incident | None = None
    frames: list[str] | None = None  # while inside a traceback
    context: str = ""
    after_frame: bool = False
    in_crashed_thread: bool = False
    chained: bool = False
    lines_left: int = 0
    ordinary: int = 0
    previous: ParsedLine | None = None


def read_log(lines: Iterable[ParsedLine | None], rules: RuleBook, stepped_after: float) -> LogIncidents:
    """Find a log's incidents. The job survived any whose time marker is before ``stepped_after``."""
    parser = _IncidentParser(rules)
    for line in lines:
        parser.add(line)
    log = parser.log
    log.incidents = [incident for incident in log.incidents if incident.error_lines]
    for incident in log.incidents:
        if incident.time + PRECISION < stepped_after:
            incident.rule_out()
    return log


class _IncidentParser:
    """Builds incidents from a log's lines, one line at a time. None stands for a gap in the log."""

    def __init__(self, rules: RuleBook) -> None:
        self.log, self._rules = LogIncidents(), rules
        self._sources: dict[str, _SourceState] = {}
        self._open: list[Incident] = []  # those that progress has not followed
        self._mark: tuple[str, ...] = ()
        self._position = 0
        self._time, self._progress_at = math.inf, -math.inf
        self._custom_prefix: re.Pattern[str] | None = None

    def add(self, line: ParsedLine | None) -> None:
        self._position += 1
        if line is None:
            self._sources = {
                name: _SourceState(ordinary=each.ordinary) for name, each in self._sources.items()
            }
            self._time = math.inf
            return
        if stamped := _STAMP.fullmatch(line.text):
            self._position, self._time = self._position - 1, float(stamped[1])
            return
        if self._custom_prefix and (prefix := self._custom_prefix.match(line.message)):
            line.message = line.message[prefix.end() :]
        if not line.message.strip() or line.message.startswith(("mldiag: ", "+ ", "++ ")):  # or set -x
            return
        self.log.last_lines = [*self.log.last_lines[-2:], line]
        source = self._sources.setdefault(line.source, _SourceState())
        if not self._is_traceback(line, source):
            self._classify(line, source)
        source.previous = line

    def _is_traceback(self, line: ParsedLine, source: _SourceState) -> bool:
        """Consume a traceback's frames and source lines, whose words must not match any rule."""
        message = line.message
        if chain := _CHAINED.match(message):
            source.chained = source.incident is not None
            for error_line in source.incident.error_lines if source.incident and chain[1] else ():
                error_line.handled = True
            if "Traceback" not in message:
                return not chain[0].startswith("Caused by")
        if heading := _TRACEBACK.search(message):
            before = message[: heading.start()]
            if before.strip(" |+╭─") and not chain:
                self._classify(dataclasses.replace(line, message=before), source)
                if len(before) < 200:  # perhaps a prefix of a kind that we do not know
                    any_numbers = re.sub(r"\d+", r"\\d+", re.escape(before.rstrip()))
                    self._custom_prefix = re.compile(any_numbers + " ?")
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
            source.frames, source.after_frame = [*source.frames[-_MAX_FRAMES:], message.strip(" |")], True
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

    def _add_dumped(self, line: ParsedLine, source: _SourceState) -> None:
        """Consume a line of a ``faulthandler`` dump, which lists each thread's calls innermost first."""
        if "File " not in line.message:
            source.in_crashed_thread = not line.message.startswith("Thread")
        elif source.in_crashed_thread and source.incident and source.incident.error_lines:
            crash = source.incident.error_lines[-1]
            crash.calls = [*crash.calls, line.message.strip()][:2]
            crash.frame = crash.frame or _user_frame([line.message.strip()])

    def _begin_traceback(self, line: ParsedLine, source: _SourceState) -> None:
        if not (source.chained and source.incident):
            before = source.previous
            source.incident = incident = self._new_incident(line, source)
            if before and not _EXCEPTION_ALONE.match(before.message):
                lowered = before.message.lower()
                recovering = bool(progress.RECOVERY.search(lowered) and _TROUBLE.search(lowered))
                incident.recovering = recovering or bool(_HANDLED.search(before.message))
                incident.mild = before.level == "W" and before.message.endswith(":")
        source.incident.has_traceback = True
        source.frames, source.chained, source.lines_left = [], False, 0

    def _new_incident(self, line: ParsedLine, source: _SourceState) -> Incident:
        incident = Incident(line.source, self._position, source.ordinary, self.log.step, self._time)
        incident.marks.add(self._mark)
        self.log.incidents.append(incident)
        incident.survived = self._time + _BUFFER_SECONDS < self._progress_at  # a crash is added out of order
        self._open = [*self._open[-_MAX_OPEN:], incident]
        return incident

    def _classify(self, line: ParsedLine, source: _SourceState) -> None:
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
        if rank and (self.log.failed_rank is None or rank[0].lstrip().startswith("rank")):
            self.log.failed_rank = int(rank[1])
        source.lines_left -= 1
        if rule and rule.role == HARMLESS:
            source.frames = None if exception else source.frames
        elif rule or exception:
            error_line = ErrorLine(line, rule, exception[1] if exception else None, _user_frame(frames))
            self._add_error_line(error_line, source, frames is not None, within_message)
        elif line.level not in ("W", "E", "F", "C") and (sign := progress.progress_in(lowered)):
            source.frames, source.lines_left = None, 0
            self._add_progress(sign, line)
        else:
            self._add_ordinary(line, source, within_message)
        if progress.GIVING_UP.search(lowered):
            self._count_retried_errors()
        if progress.RESTART.search(lowered):
            for earlier in self.log.incidents[-_MAX_OPEN:]:
                earlier.restarted = True

    def _add_error_line(
        self, error_line: ErrorLine, source: _SourceState, ends_traceback: bool, joins: bool
    ) -> None:
        line, rule, incident = error_line.line, error_line.rule, source.incident
        stands_alone = line.level or (rule and rule.role == ENDING and not error_line.exception)
        if incident and not any(each.exception for each in incident.error_lines):
            stands_alone = stands_alone or error_line.exception or not (rule and rule.role == CAUSE)
        if incident is None or not (ends_traceback or source.chained or (joins and not stands_alone)):
            incident = self._new_incident(line, source)
            is_final = rule and (rule.role == ENDING or rule.cause == "hang")
            # An orchestrator logs a job's exceptions at INFO, and its own as warnings only if it goes on.
            mild_levels = ("W",) if error_line.exception else ("W", "I", "D")
            incident.mild = not is_final and line.level in mild_levels
            says_it_recovers = bool(progress.RECOVERY.search(line.message.lower()))
            incident.recovering = says_it_recovers and not error_line.exception
            if source.frames is None:
                source.incident, source.lines_left, source.context = incident, 0, ""
                if rule and rule.role == CAUSE and rule.vague:  # the next lines may say more
                    source.lines_left = 4
        incident.error_lines.append(error_line)
        incident.ended_at = self._position
        if error_line.exception:
            source.frames, source.chained, source.lines_left = None, False, _MESSAGE_LINES

    def _add_ordinary(self, line: ParsedLine, source: _SourceState, within_message: bool) -> None:
        incident, lowered = source.incident, line.message.lower()
        if incident and incident.error_lines:
            if within_message and not line.level and self._position - incident.ended_at <= 2:
                incident.error_lines[-1].following.append(line.text)
            if self._position - incident.ended_at <= 3 and progress.RECOVERY.search(lowered):
                incident.recovering, source.lines_left = True, 0
        if not line.message[0].isspace() and line.level not in ("E", "F", "C"):
            source.ordinary += 1
        if progress.STARTED.search(lowered):
            for warned in self._open:
                warned.recovering |= warned.mild
        if progress.NEW_TRY.search(lowered):
            for earlier in self._open:
                earlier.rule_out()
            self._open, self.log.diverged = [], None

    def _add_progress(self, sign: progress.ProgressSign, line: ParsedLine) -> None:
        log, self._mark = self.log, sign.mark
        self._progress_at = self._time if self._time < math.inf else self._progress_at
        log.step = log.step if sign.step is None else sign.step
        if sign.finite is not None:
            log.diverged = None if sign.finite else log.diverged or line
        for incident in self._open:
            same_source = incident.source == line.source
            causes = [error_line.rule.cause for error_line in incident.error_lines if error_line.rule]
            if log.diverged and "numerical" in causes:
                continue
            if same_source or not line.source or not incident.source:
                incident.marks.add(sign.mark)
                # Other ranks, and output that was buffered, may show a step or two after the crash.
                # So may a job on a device that has just failed.
                needed = 3 if "hardware" in causes or (incident.has_traceback and not same_source) else 1
                needed += incident.uncaught or sign.unfinished_bar
                incident.survived = len(incident.marks) > needed
                incident.maybe_buffered = self._time - incident.time < _BUFFER_SECONDS
        self._open = [each for each in self._open if each.maybe_buffered or not each.survived]

    def _count_retried_errors(self) -> None:
        """Count recent errors after all, because the job says that it has given up retrying."""
        for incident in self.log.incidents[-4:]:
            if not incident.survived:
                incident.mild = incident.recovering = False


def _context(frames: list[str]) -> str:
    """Return the text that a rule's ``within`` is matched against."""
    importing = any(_LIBRARY_IMPORT.search(frame) for frame in frames)
    return "\n".join([*frames, "importing a library" * importing]).lower()


def _user_frame(frames: list[str] | None) -> str | None:
    return next((frame for frame in reversed(frames or []) if not is_library(frame)), None)
