"""Chooses an attempt's profile settings: from the trigger, else the task, else the plan, else defaults."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from mldiag.model.errors import StoreError
from mldiag.model.profile_options import options_text
from mldiag.model.states import describe_error
from mldiag.plans.history import STORE_TIMEOUT, PlanHistory
from mldiag.plans.runs import CronWindow, FirstOf, wall_clock
from mldiag.plans.task_plan import Budget, TaskPlan, TaskRule
from mldiag.settings import Settings

if TYPE_CHECKING:
    from mldiag.job import Job
    from mldiag.store.backends.files import Files
    from mldiag.store.run import Run

TRIGGER_KEY = "mldiag_profile"


def apply_plan(
    job: Job,
    plan_data: dict[str, Any],
    files: Files,
    read_run: Callable[[Files, str], Run | None],
    *,
    triggered: bool,
    moment: float | None = None,
) -> tuple[Job, str]:
    """Return the job with the plan applied, and a line for its log. No error here stops the job.

    ``triggered`` says that the job's explicit settings came from the trigger. ``moment`` is the pipeline
    run's time; where that is unknown, the task's first start is used.
    """
    assert job.task is not None
    seconds_left = math.inf if job.times_out_at is None else job.times_out_at - time.time()
    timeout = min(STORE_TIMEOUT, max(0.1, round(seconds_left / 10, 1)))  # waiting must not time the task out
    history = PlanHistory(job.task, files, read_run, first_try=job.try_number == 1, timeout=timeout)
    try:
        return _apply(job, TaskPlan.from_data(plan_data), history, triggered, moment)
    except Exception as error:  # such as a plan from a newer mldiag than the image's
        note = f"the task runs without its plan: {describe_error(error)}"
        return dataclasses.replace(job, plan=note), f"warning: {note}"


def _apply(
    job: Job, plan: TaskPlan, history: PlanHistory, triggered: bool, moment: float | None
) -> tuple[Job, str]:
    settings, given = job.settings, job.given
    if "profile" in given:
        rule = plan.rules[0] if plan.rules else None  # for its ranks and options
        reason = f"{TRIGGER_KEY if triggered else 'the task itself'} chose {settings.profile}"
    else:
        rule, reason = _first_that_applies(plan, history, moment)
        if rule is None:
            is_off = settings.profile == "off"
            reason += ", so nothing is scheduled" if is_off else f", so the settings give {settings.profile}"
    chosen = _from_rule(rule, settings, given) if rule else {}
    budget, budget_note = _budget_left(plan.budget, history)
    limits = {"max_captures": budget.captures, "max_capture_bytes": budget.size}
    changes = {name: value for name, value in {**chosen, **limits}.items() if value is not None}
    settings = dataclasses.replace(settings, **changes)  # type: ignore[arg-type]
    notes = [f"ranks {settings.profile_ranks}", settings.profile_options, budget_note]
    line = " ".join("; ".join([reason, *filter(None, notes if settings.profile != "off" else [])]).split())
    # A script cannot override what the plan chose.
    job = dataclasses.replace(job, settings=settings, given=tuple(dict.fromkeys([*given, *changes])))
    return dataclasses.replace(job, plan=line), f"plan: {line}"


def _from_rule(rule: TaskRule, settings: Settings, given: Collection[str]) -> dict[str, str | None]:
    own_options = settings.profile_options if "profile_options" in given else ""
    return {
        "profile": None if "profile" in given else rule.profile,
        "profile_ranks": None if "profile_ranks" in given else rule.ranks,
        "profile_options": options_text([rule.options, own_options]) or None,
    }


def _first_that_applies(
    plan: TaskPlan, history: PlanHistory, moment: float | None
) -> tuple[TaskRule | None, str]:
    skipped: list[str] = []
    for index, rule in enumerate(plan.rules):
        applies, why = True, ""
        if isinstance(rule.runs, (CronWindow, FirstOf)):
            moment = _first_start(history) if moment is None else moment
            if isinstance(rule.runs, CronWindow):
                applies, why = _in_window(rule.runs, plan, moment)
            else:
                applies, why = _is_first(rule.runs, plan, moment, history)
                if applies:
                    # The first run of a week is also the first of its day, so it claims that too.
                    for later in plan.rules[index + 1 :]:
                        if isinstance(later.runs, FirstOf):
                            _is_first(later.runs, plan, moment, history)
        if applies:
            chose = f"rule {rule.number} chose {rule.profile}" + (f" ({why})" if why else "")
            return rule, f"{', '.join(skipped)}, so {chose}" if skipped else chose
        skipped.append(f"rule {rule.number} does not apply ({why})")
    return None, ", ".join(skipped) or "no rule names this task"


def _first_start(history: PlanHistory) -> float:
    now = time.time()
    with contextlib.suppress(StoreError):
        return history.started_at() or now
    return now


def _in_window(window: CronWindow, plan: TaskPlan, moment: float) -> tuple[bool, str]:
    inside, clock = window.contains(moment, plan.zone), wall_clock(moment, plan.zone)
    return inside, f"{clock:%a %Y-%m-%d %H:%M} {plan.timezone} is {'in' if inside else 'outside'} {window}"


def _is_first(runs: FirstOf, plan: TaskPlan, moment: float, history: PlanHistory) -> tuple[bool, str]:
    period = runs.period(moment, plan.zone)
    try:
        holder = history.claim(period)
    except StoreError as error:  # not first, or every run would be until the store is back
        return False, f"the first run of {period} is unknown. {error}"
    if holder is None:
        return True, f"the first run of {period}"
    return False, f"run {holder} was the first of {period}"


def _budget_left(budget: Budget, history: PlanHistory) -> tuple[Budget, str]:
    if not budget:
        return budget, ""
    try:
        left = budget.less(*history.spent())
    except StoreError:
        return budget, f"budget {budget}, since what earlier attempts used could not be read from the store"
    return left, f"budget {left}" + (" left by earlier attempts" if left != budget else "")
