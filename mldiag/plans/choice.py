"""The settings of one attempt: from the trigger, then the task's arguments, then the plan, then the rest."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mldiag.model.errors import StoreError
from mldiag.model.options import options_text
from mldiag.model.states import describe_error
from mldiag.plans.history import PATIENCE, History
from mldiag.plans.runs import CronWindow, FirstOf, wall_clock
from mldiag.plans.task_plan import Budget, TaskPlan, TaskRule
from mldiag.settings import Settings

if TYPE_CHECKING:
    from mldiag.job import Job
    from mldiag.store.backends.files import Files
    from mldiag.store.run import Run

TRIGGER_KEY = "mldiag_profile"


@dataclass(frozen=True)
class Choice:
    settings: Settings
    given: tuple[str, ...]  # the settings that a script cannot change
    line: str  # for the task's log


def apply_plan(
    job: Job,
    plan_data: dict[str, Any],
    files: Files,
    read_run: Callable[[Files, str], Run | None],
    *,
    triggered: bool,
    moment: float | None = None,
) -> tuple[Job, str]:
    """The job with the plan's choice, and a line for its log. No fault in here stops the job."""
    assert job.task is not None
    seconds_left = math.inf if job.times_out_at is None else job.times_out_at - time.time()
    patience = min(PATIENCE, max(0.1, round(seconds_left / 10, 1)))  # waiting must not time the task out
    history = History(job.task, files, read_run, first_try=job.try_number == 1, patience=patience)
    try:
        plan = TaskPlan.from_data(plan_data)
        choice = choose(plan, job.settings, job.given, history, triggered=triggered, moment=moment)
    except Exception as error:  # such as a plan from a newer mldiag than the image's
        return job, f"warning: the task runs without its plan: {describe_error(error)}"
    return dataclasses.replace(job, settings=choice.settings, given=choice.given), choice.line


def choose(
    plan: TaskPlan,
    settings: Settings,
    given: Collection[str],
    history: History,
    *,
    triggered: bool = False,
    moment: float | None = None,
) -> Choice:
    """``given`` names the settings that are the task's own, or the trigger's if ``triggered``.

    ``moment`` is the pipeline run's time. Where that is unknown, the task's first start stands in for it.
    """
    if "profile" in given:
        rule = plan.rules[0] if plan.rules else None  # for its ranks and options
        verdict = f"{TRIGGER_KEY if triggered else 'the task itself'} chose {settings.profile}"
    else:
        rule, verdict = _first_that_applies(plan, history, moment)
        if rule is None:
            rest = (
                "nothing is scheduled"
                if settings.profile == "off"
                else f"the settings give {settings.profile}"
            )
            verdict = f"{verdict}, so {rest}"
    chosen = _from_rule(rule, settings, given) if rule else {}
    budget, budget_note = _budget_left(plan.budget, history)
    limits = {"max_captures": budget.captures, "max_capture_bytes": budget.size}
    changes = {name: value for name, value in {**chosen, **limits}.items() if value is not None}
    settings = dataclasses.replace(settings, **changes)  # type: ignore[arg-type]
    notes = [f"ranks {settings.profile_ranks}", settings.profile_options, budget_note]
    line = "; ".join([verdict, *filter(None, notes if settings.profile != "off" else [])])
    return Choice(settings, tuple(dict.fromkeys([*given, *changes])), " ".join(f"plan: {line}".split()))


def _from_rule(rule: TaskRule, settings: Settings, given: Collection[str]) -> dict[str, str | None]:
    own_options = settings.profile_options if "profile_options" in given else ""
    return {
        "profile": None if "profile" in given else rule.profile,
        "profile_ranks": None if "profile_ranks" in given else rule.ranks,
        "profile_options": options_text([rule.options, own_options]) or None,
    }


def _first_that_applies(
    plan: TaskPlan, history: History, moment: float | None
) -> tuple[TaskRule | None, str]:
    passed_over: list[str] = []
    for index, rule in enumerate(plan.rules):
        applies, why = True, ""
        if isinstance(rule.runs, (CronWindow, FirstOf)):
            moment = _first_start(history) if moment is None else moment
            if isinstance(rule.runs, CronWindow):
                applies, why = _in_window(rule.runs, plan, moment)
            else:
                applies, why = _is_first(rule.runs, plan, moment, history)
                if applies:
                    _claim_other_periods(plan.rules[index + 1 :], plan, moment, history)
        if applies:
            chose = f"rule {rule.number} chose {rule.profile}" + (f" ({why})" if why else "")
            return rule, f"{', '.join(passed_over)}, so {chose}" if passed_over else chose
        passed_over.append(f"rule {rule.number} does not apply ({why})")
    return None, ", ".join(passed_over) or "no rule names this task"


def _first_start(history: History) -> float:
    now = time.time()
    with contextlib.suppress(StoreError):
        return history.started_at() or now
    return now


def _in_window(window: CronWindow, plan: TaskPlan, moment: float) -> tuple[bool, str]:
    inside, clock = window.holds(moment, plan.zone), wall_clock(moment, plan.zone)
    return inside, f"{clock:%a %Y-%m-%d %H:%M} {plan.timezone} is {'in' if inside else 'outside'} {window}"


def _is_first(runs: FirstOf, plan: TaskPlan, moment: float, history: History) -> tuple[bool, str]:
    period = runs.period(moment, plan.zone)
    try:
        holder = history.claim(period)
    except StoreError as error:  # or else every run would count as the first until the store is back
        return False, f"the first run of {period} is unknown. {error}"
    return (
        holder is None,
        f"run {holder} was the first of {period}" if holder else f"the first run of {period}",
    )


def _claim_other_periods(
    later: Collection[TaskRule], plan: TaskPlan, moment: float, history: History
) -> None:
    """The first run of a week is the first of its day too."""
    for rule in later:
        if isinstance(rule.runs, FirstOf):
            _is_first(rule.runs, plan, moment, history)


def _budget_left(budget: Budget, history: History) -> tuple[Budget, str]:
    if not budget:
        return budget, ""
    try:
        left = budget.less(*history.spent())
    except StoreError:
        return budget, f"budget {budget}, since the store does not tell what earlier attempts took"
    return left, f"budget {left}" + (" left by earlier attempts" if left != budget else "")
