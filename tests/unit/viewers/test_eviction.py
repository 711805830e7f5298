"""Which instances are deleted to make room for a new one."""

import dataclasses
import time

import pytest

from mldiag.viewers import eviction
from mldiag.viewers.errors import LimitError
from mldiag.viewers.instance import Instance, InstanceSubject, ShownRun


def made(name, backend="tensorboard", **fields):
    instance = Instance(
        name, backend, InstanceSubject("run", name, name), "/s", "ada", "/c", 60, 0, 0, 0, useful=True
    )
    return dataclasses.replace(instance, **{"state": "running", **fields})


def test_stopped_ones_count_and_are_offered_first():
    own = [made("recent", used_at=9), made("old", used_at=1), made("stopped", used_at=5, state="stopped")]
    assert eviction.choose_evictions(made("new"), own, 4, owner_chooses=True) == []
    with pytest.raises(LimitError) as full:
        eviction.choose_evictions(made("new"), own, 3, owner_chooses=True)
    assert [each.id for each in full.value.instances] == ["stopped", "old", "recent"]
    assert [each.id for each in own if eviction.is_abandoned(each, time.time())] == ["stopped"]


def test_profile_viewers_are_bounded_apart_and_never_lock_anyone_out():
    others = [made("board"), made("recent", "xprof", used_at=9), made("old", "xprof", used_at=1)]
    others.append(made("bobs", "xprof", owner="bob"))
    assert [
        each.id for each in eviction.choose_evictions(made("new", "xprof"), others, 2, owner_chooses=False)
    ] == ["old"]
    assert eviction.choose_evictions(made("new"), others, 2, owner_chooses=True) == []


def test_a_later_pipeline_run_displaces_only_its_owners_instances_in_another_store():
    def of_day(day, owner="ada", store="/old"):
        shown = ShownRun("train", "", "one task", "a1", day, store, summary_dir=f"logs/{day}")
        subject = InstanceSubject("run", f"day-{day}", "train")
        return Instance(f"{owner}-{day}", "tensorboard", subject, "", owner, "", 1, 0, 0, 0, {day: shown})

    monday = [of_day(1), of_day(1, "bob")]
    assert eviction.superseded(of_day(2), monday) == []
    assert eviction.superseded(of_day(2, store="/new"), monday) == monday[:1]
