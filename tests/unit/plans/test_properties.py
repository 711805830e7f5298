import json

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mldiag import Plan, Rule, SettingError
from mldiag.plans.plan import load_plan

KEYS = ["timezone", "budget", "captures", "size", "rules", "tasks", "profile", "ranks", "runs", "options"]
WORDS = [
    *KEYS,
    "train_*",
    "100-110",
    "off",
    "all",
    "first of day",
    "* 2 * * 1-5",
    "Europe/Berlin",
    "2GB",
    "memory",
]
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)
odd_rules = st.lists(st.dictionaries(st.sampled_from(KEYS[5:]), anything), max_size=2)
odd_plans = st.fixed_dictionaries({"rules": odd_rules}, optional={"timezone": anything, "budget": anything})
rules = st.fixed_dictionaries(
    {
        "tasks": st.from_regex(r"[a-z][a-z_*]{0,6}", fullmatch=True),
        "profile": st.integers(1, 10**6).map(lambda step: f"{step}+5") | st.just("on slowdown for 5"),
    },
    optional={
        "ranks": st.just("all") | st.lists(st.integers(0, 99), min_size=1),
        "runs": st.just("first of week"),
    },
)


def loaded(folder, name, text):
    (path := folder.getbasetemp() / name).write_text(text)
    return load_plan(path)


@settings(max_examples=100)
@given(st.lists(rules, min_size=1, max_size=3))
def test_a_plan_is_the_same_in_python_json_and_yaml(tmp_path_factory, written):
    plan, data = Plan([Rule(**rule) for rule in written]), {"rules": written}
    assert loaded(tmp_path_factory, "plan.json", json.dumps(data)) == plan
    assert loaded(tmp_path_factory, "plan.yaml", yaml.safe_dump(data)) == plan


@given(odd_plans | anything, st.sampled_from([("plan.json", json.dumps), ("plan.yaml", yaml.safe_dump)]))
def test_any_data_is_a_plan_or_an_error_that_names_the_file(tmp_path_factory, data, form):
    try:
        assert isinstance(loaded(tmp_path_factory, form[0], form[1](data)), Plan)
    except SettingError as error:
        assert form[0] in str(error)
