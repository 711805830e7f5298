"""Which of a log's incidents is the first cause."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mldiag.analysis.diagnosis.incidents import Finding, Incident, IncidentReader
from mldiag.analysis.diagnosis.rules import CAUSE, EFFECT, ENDING, HINT, WRAPPER
from mldiag.model import causes

_ERROR = "error"  # the role of an exception that no rule knows
# Programs often catch these and try another way.
_OFTEN_HANDLED = ("missing_input", "environment", "permission", "service_unavailable", "capacity")
_LOOKUPS = ("KeyError", "AttributeError", "StopIteration", "IndexError")
# A lost machine or process shows as these in the ones that are left.
_SYMPTOMS = ("communication", "service_unavailable", "cancelled", "hang", "timeout", causes.UNKNOWN)
_BROUGHT_ABOUT_BY = {"hardware": ("environment", "numerical"), "preempted": ("capacity",)}
_STOPS = ("timeout", "cancelled")
_WEIGHTS = {ENDING: causes.CAUSE, CAUSE: causes.CAUSE, _ERROR: causes.ERROR, EFFECT: causes.EFFECT}


@dataclass(frozen=True)
class Suspect:
    incident: Incident
    finding: Finding

    @property
    def cause(self) -> str:
        return self.finding.rule.cause if self.finding.rule else "user_code"

    @property
    def role(self) -> str:
        return self.finding.rule.role if self.finding.rule else _ERROR

    @property
    def vague(self) -> bool:
        return self.finding.rule is None or self.finding.rule.vague

    @property
    def weight(self) -> int:
        if self.cause == causes.UNKNOWN:
            return causes.NOTHING
        return causes.HINT if self.incident.mild else _WEIGHTS.get(self.role, causes.HINT)

    def precedes(self, other: Suspect) -> bool:
        return self.incident.position < other.incident.position


def suspects_in(reading: IncidentReader) -> list[Suspect]:
    return [Suspect(incident, _speaker(incident.findings)) for incident in reading.incidents]


def first_cause(suspects: list[Suspect], killed: bool) -> Suspect | None:
    """``killed``: a signal ended the job, so an error that it only warned of did not."""
    open_ones = [each for each in suspects if not (each.incident.survived or each.incident.recovering)]
    firm = [each for each in open_ones if not each.incident.mild]
    chosen = _firmest(firm)
    notices = [
        s for s in suspects if s.role == ENDING and s.cause == "preempted" and not s.incident.restarted
    ]
    if notices and (chosen is None or chosen.cause in _SYMPTOMS):
        return notices[0]  # a job goes on for a while after the notice
    if chosen and chosen.cause != causes.UNKNOWN:
        return chosen
    hints = [each for each in open_ones if each.role == HINT]
    if not killed:
        warned = [each for each in open_ones if each.incident.mild and each.role == CAUSE]
        hints[:0] = sorted(warned[::-1][:5], key=lambda each: each.vague)
        # Its output came late, or its last try ended it without another word.
        last = [each for each in suspects if each.role != WRAPPER][-1:]
        hints += [each for each in last if _may_have_ended_it(each)]
    return hints[0] if hints else chosen


def _may_have_ended_it(suspect: Suspect) -> bool:
    incident = suspect.incident
    return incident.uncaught or bool(
        suspect.finding.exception and (incident.at_once or not incident.survived)
    )


def _speaker(findings: list[Finding]) -> Finding:
    """The one that says most, of the exceptions in a chain and the lines of their messages."""
    last_cause = max(
        (
            at
            for at, f in enumerate(findings)
            if f.rule and f.rule.role == CAUSE and f.rule.cause != "user_code"
        ),
        default=0,
    )
    kept = [
        finding
        for at, finding in enumerate(findings)
        if at >= last_cause
        or not (finding.exception in _LOOKUPS or (finding.handled and _is_a_miss(finding)))
    ]
    return min(kept, key=lambda finding: finding.rule.standing if finding.rule else 5.5)


def _is_a_miss(finding: Finding) -> bool:
    return finding.rule is not None and finding.rule.cause in ("missing_input", "environment")


def _firmest(suspects: list[Suspect]) -> Suspect | None:
    errors = [each for each in suspects if each.role in (CAUSE, _ERROR)]
    errors = [each for each in errors if not any(_outlasts(later, each) for later in errors[-20:])]
    known = [each for each in errors if each.role == CAUSE]
    effects = sorted((each for each in suspects if each.role == EFFECT), key=_says_less)
    inner = known[0] if known else _error_or_effect(errors, effects)
    endings = [each for each in suspects if each.role == ENDING]
    ending = min(endings, key=lambda each: (each.vague, each.cause in _STOPS), default=None)
    if ending is None or inner is None:
        wrappers = [each for each in suspects if each.role == WRAPPER]
        telling = [each for each in wrappers if each.finding.rule and each.finding.rule.summary]
        return ending or inner or next(iter(telling or wrappers), None)
    return ending if _overrules(ending, inner) else inner


def _says_less(effect: Suspect) -> tuple[bool, bool]:
    return effect.cause == causes.UNKNOWN, effect.vague


def _outlasts(later: Suspect, earlier: Suspect) -> bool:
    """Whether the same process went about its work after one error, and then died of another."""
    before, after = earlier.incident, later.incident
    went_on = after.ordinary_before - before.ordinary_before >= 1 + before.has_traceback
    return (
        earlier.precedes(later)
        and (after.has_traceback or (later.finding.exception is not None and earlier.cause == "capacity"))
        and before.source == after.source
        and (not before.uncaught or earlier.cause == "environment")  # imports are tried at a module's top
        and (earlier.cause in _OFTEN_HANDLED or earlier.role == _ERROR)
        and (later.role == CAUSE or (before.has_traceback and earlier.role == CAUSE))
        and later.cause not in ("missing_input", earlier.cause)
        and (went_on or (before.has_traceback and after.uncaught and not before.uncaught))
    )


def _error_or_effect(errors: list[Suspect], effects: list[Suspect]) -> Suspect | None:
    """An exception that follows an effect in the same process only reports it."""
    reported = [effect for effect in effects[:20] if effect.cause != causes.UNKNOWN]
    for error in errors:
        if not any(e.precedes(error) and e.incident.source == error.incident.source for e in reported):
            return error
    return next(iter(effects), None)


def _overrules(ending: Suspect, inner: Suspect) -> bool:
    """A platform says why it ended the job only afterwards, so the order of lines is not that of events."""
    if inner.cause == causes.UNKNOWN:
        return True
    if ending.vague:
        return ending.precedes(inner) and (inner.role != CAUSE or inner.cause in _SYMPTOMS)
    if ending.precedes(inner):
        return True
    if ending.cause in _STOPS:
        had_waited = re.search("timed? ?out", inner.finding.line.message.lower())  # so it was there before
        return (inner.role == EFFECT and not had_waited) or inner.cause in _STOPS
    if inner.cause in _BROUGHT_ABOUT_BY.get(ending.cause, ()):
        return True
    return inner.role != CAUSE or inner.cause in _SYMPTOMS or (inner.vague and inner.cause != "user_code")
