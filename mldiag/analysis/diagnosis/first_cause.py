"""Picks the incident in a log that caused the failure, as opposed to those that followed from it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mldiag.analysis.diagnosis.incidents import ErrorLine, Incident, LogIncidents
from mldiag.analysis.diagnosis.rules import CAUSE, EFFECT, ENDING, HINT, WRAPPER
from mldiag.model import causes

_ERROR = "error"  # the role of an exception that no rule knows
# Programs often catch these and try another way.
_OFTEN_HANDLED = ("missing_input", "environment", "permission", "service_unavailable", "capacity")
_LOOKUPS = ("KeyError", "AttributeError", "StopIteration", "IndexError")
# When a machine or process is lost, the remaining ones report these.
_SYMPTOMS = ("communication", "service_unavailable", "cancelled", "hang", "timeout", causes.UNKNOWN)
_SIDE_EFFECTS_OF = {"hardware": ("environment", "numerical"), "preempted": ("capacity",)}
_STOPS = ("timeout", "cancelled")
_WEIGHTS = {ENDING: causes.CAUSE, CAUSE: causes.CAUSE, _ERROR: causes.ERROR, EFFECT: causes.EFFECT}


@dataclass(frozen=True)
class CandidateCause:
    """An incident that may be the cause, with the error line that describes it best."""

    incident: Incident
    error_line: ErrorLine

    @property
    def cause(self) -> str:
        return self.error_line.rule.cause if self.error_line.rule else "user_code"

    @property
    def role(self) -> str:
        return self.error_line.rule.role if self.error_line.rule else _ERROR

    @property
    def vague(self) -> bool:
        return self.error_line.rule is None or self.error_line.rule.vague

    @property
    def weight(self) -> int:
        if self.cause == causes.UNKNOWN:
            return causes.NOTHING
        return causes.HINT if self.incident.mild else _WEIGHTS.get(self.role, causes.HINT)

    def precedes(self, other: CandidateCause) -> bool:
        return self.incident.position < other.incident.position


def candidates_in(log: LogIncidents) -> list[CandidateCause]:
    return [CandidateCause(incident, _most_informative(incident.error_lines)) for incident in log.incidents]


def first_cause(candidates: list[CandidateCause], killed: bool) -> CandidateCause | None:
    """Return the likeliest cause. If a signal ``killed`` the job, mere warnings are not considered."""
    unresolved = [each for each in candidates if not (each.incident.survived or each.incident.recovering)]
    severe = [each for each in unresolved if not each.incident.mild]
    chosen = _strongest(severe)
    notices = [
        s for s in candidates if s.role == ENDING and s.cause == "preempted" and not s.incident.restarted
    ]
    if notices and (chosen is None or chosen.cause in _SYMPTOMS):
        return notices[0]  # a job keeps running for a while after a preemption notice
    if chosen and chosen.cause != causes.UNKNOWN:
        return chosen
    hints = [each for each in unresolved if each.role == HINT]
    if not killed:
        warned = [each for each in unresolved if each.incident.mild and each.role == CAUSE]
        hints[:0] = sorted(warned[::-1][:5], key=lambda each: each.vague)
        # The last error may be the cause even so: output may have been delayed, or a final retry failed.
        last = [each for each in candidates if each.role != WRAPPER][-1:]
        hints += [each for each in last if _may_be_fatal(each)]
    return hints[0] if hints else chosen


def _may_be_fatal(candidate: CandidateCause) -> bool:
    incident = candidate.incident
    return incident.uncaught or bool(
        candidate.error_line.exception and (incident.maybe_buffered or not incident.survived)
    )


def _most_informative(error_lines: list[ErrorLine]) -> ErrorLine:
    """Return the most informative line among the exceptions of a chain and their messages."""
    rules = [(at, line.rule) for at, line in enumerate(error_lines) if line.rule]
    last_cause = max((at for at, r in rules if r.role == CAUSE and r.cause != "user_code"), default=0)
    kept = [
        line
        for at, line in enumerate(error_lines)
        if at >= last_cause or not (line.exception in _LOOKUPS or (line.handled and _is_not_found(line)))
    ]
    return min(kept, key=lambda line: line.rule.precedence if line.rule else 5.5)


def _is_not_found(line: ErrorLine) -> bool:
    return line.rule is not None and line.rule.cause in ("missing_input", "environment")


def _strongest(candidates: list[CandidateCause]) -> CandidateCause | None:
    """Choose among the incidents that the job did not recover from."""
    errors = [each for each in candidates if each.role in (CAUSE, _ERROR)]
    errors = [each for each in errors if not any(_supersedes(later, each) for later in errors[-20:])]
    known = [each for each in errors if each.role == CAUSE]
    effects = [each for each in candidates if each.role == EFFECT]
    effects.sort(key=lambda each: (each.cause == causes.UNKNOWN, each.vague))
    error = known[0] if known else _error_or_effect(errors, effects)
    endings = [each for each in candidates if each.role == ENDING]
    ending = min(endings, key=lambda each: (each.vague, each.cause in _STOPS), default=None)
    if ending is None or error is None:
        wrappers = [each for each in candidates if each.role == WRAPPER]
        with_summary = [each for each in wrappers if each.error_line.rule and each.error_line.rule.summary]
        return ending or error or next(iter(with_summary or wrappers), None)
    return ending if _overrules(ending, error) else error


def _supersedes(later: CandidateCause, earlier: CandidateCause) -> bool:
    """Whether one process kept working after the ``earlier`` error, and then died of the ``later``."""
    before, after = earlier.incident, later.incident
    kept_working = after.ordinary_before - before.ordinary_before >= 1 + before.has_traceback
    return (
        earlier.precedes(later)
        and (after.has_traceback or (later.error_line.exception is not None and earlier.cause == "capacity"))
        and before.source == after.source
        and (not before.uncaught or earlier.cause == "environment")  # imports are tried at a module's top
        and (earlier.cause in _OFTEN_HANDLED or earlier.role == _ERROR)
        and (later.role == CAUSE or (before.has_traceback and earlier.role == CAUSE))
        and later.cause not in ("missing_input", earlier.cause)
        and (kept_working or (before.has_traceback and after.uncaught and not before.uncaught))
    )


def _error_or_effect(errors: list[CandidateCause], effects: list[CandidateCause]) -> CandidateCause | None:
    """Return the first error, unless it merely reports an earlier effect in the same process."""
    reported = [effect for effect in effects[:20] if effect.cause != causes.UNKNOWN]
    for error in errors:
        if not any(e.precedes(error) and e.incident.source == error.incident.source for e in reported):
            return error
    return next(iter(effects), None)


def _overrules(ending: CandidateCause, error: CandidateCause) -> bool:
    """Whether the platform's reason wins over the job's error. It is logged late, so order misleads."""
    if error.cause == causes.UNKNOWN:
        return True
    if ending.vague:
        return ending.precedes(error) and (error.role != CAUSE or error.cause in _SYMPTOMS)
    if ending.precedes(error):
        return True
    if ending.cause in _STOPS:
        # An error about a timeout was under way before the stop, so the stop did not cause it.
        had_waited = re.search("timed? ?out", error.error_line.line.message.lower())
        return (error.role == EFFECT and not had_waited) or error.cause in _STOPS
    if error.cause in _SIDE_EFFECTS_OF.get(ending.cause, ()):
        return True
    return error.role != CAUSE or error.cause in _SYMPTOMS or (error.vague and error.cause != "user_code")
