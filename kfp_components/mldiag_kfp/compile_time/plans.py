"""Checks a plan when the pipeline is compiled, and gives each step the rules that name it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from mldiag.model.errors import SettingError
from mldiag.plans.patterns import PipelineTask
from mldiag.plans.plan import Plan, plan_for
from mldiag.plans.review import no_match, review
from mldiag.plans.runs import CronWindow
from mldiag_kfp.options import Options


def with_plan(options: Options, plan: Plan | None, task: PipelineTask) -> Options:
    if plan is None:
        return options
    return dataclasses.replace(options, plan=plan_for(plan, task).self_contained().to_data())


def review_for_pipeline(plan: Plan, tasks: Sequence[PipelineTask]) -> list[str]:
    return [*review(plan, tasks), *_narrow_windows(plan)]


def review_for_component(plan: Plan, task: PipelineTask) -> list[str]:
    """Return warnings about a component's plan. Only one rule must match: the rest may be for others."""
    if plan.rules and not plan_for(plan, task).rules:
        raise SettingError(f"Wrong plan: {no_match(plan.rules[0].tasks[0], [task])}")
    return [*review(plan), *_narrow_windows(plan)]


def _narrow_windows(plan: Plan) -> list[str]:
    return [
        f"Rule {number}'s window {rule.runs} is open for one minute, and KFP's steps are judged by their own "
        "start. Write * for the minute."
        for number, rule in enumerate(plan.rules, 1)
        if isinstance(rule.runs, CronWindow) and len(rule.runs.minutes) == 1
    ]
