"""Plan files as people type and save them."""

import json
import sys

import pytest

from mldiag import Plan, Rule, SettingError
from mldiag.plans.plan import load_plan

PLAN = Plan(
    [Rule("train_*", "100-110", ranks=[0, 1], runs="first of day", options="memory"), Rule("*", "off")],
    timezone="Europe/Berlin",
    budget={"captures": 10, "size": 2_000_000_000},
)
YAML = """# für alle
timezone: Europe/Berlin
budget: {captures: 10, size: 2GB}
rules:
  - tasks: "train_*"
    profile: 100-110
    ranks: [0, 1]
    runs: first of day
    options:
      memory: yes
  - tasks: "*"
    profile: off
"""
TOML = """# für alle
timezone = "Europe/Berlin"
budget = {captures = 10, size = 2e9}
[[rules]]
tasks = "train_*"
profile = "100-110"
ranks = [0, 1]
runs = "first of day"
options = ["memory"]
[[rules]]
profile = false
"""
FIRST = {"tasks": ["train_*"], "profile": "100-110", "ranks": "0, 1", "runs": "first of day"}
DATA = {
    "timezone": "Europe/Berlin",
    "budget": {"captures": 10.0, "size": "2 GB"},
    "rules": [{**FIRST, "options": {"memory": True}}, {"tasks": "*", "profile": False}],
}
SAVED = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode() + b"\x1a",
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "curly quotes": lambda text: text.replace('"train_*"', "\u201ctrain_*\u201d").encode(),
    "full width": lambda text: text.replace("100", "\uff11\uff10\uff10").encode(),
    "fenced": lambda text: f"```text\n{text}\n```\n".encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="plan.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_plan(tmp_path / name)

    return read


@pytest.mark.parametrize("way", SAVED)
def test_each_format_reads_the_same_however_it_is_saved(read, way):
    files = {"plan.yml": YAML, "plan.TOML.txt": TOML, "plan.json": json.dumps(DATA, indent="\t")}
    assert [read(SAVED[way](text), name) for name, text in files.items()] == [PLAN] * 3


@pytest.mark.parametrize(
    "changes",
    [
        {"timezone: Europe/Berlin": "Time Zone:   europe/berlin", "rules": "RULES", "tasks": "Tasks"},
        {"first of day": "First-Of-The-Day", "off": "OFF", "2GB": "2 gb"},
        {"first of day": "first_of_day", "off": "no", "2GB": "2G", "[0, 1]": "0,1"},
        {"  - ": "  \u2013 ", "2GB": "2_000_000_000", "captures: 10": "captures: 010"},
        {"  ": "\t", "- ": "-\t", ": ": ":\t"},
        {"    ": "\t"},
        {"# für alle": "---", "profile: off": "profile: off\n---"},
        {'tasks: "*"': '<<: {tasks: "*", profile: 5}'},
    ],
)
def test_yaml_reads_the_same_however_it_is_typed(read, changes):
    text = YAML
    for old, new in changes.items():
        text = text.replace(old, new)
    assert read(text) == PLAN


def test_a_mapping_is_a_plan():
    assert load_plan(DATA) == PLAN


def test_yaml_values_are_read_as_typed_and_not_as_yamls_own_types(read):
    (rule,) = read("rules: {tasks: [no, 1.10, 2024-01-01], profile: 0100, ranks: 010}").rules
    assert (rule.tasks, int(rule.profile), rule.ranks) == (("no", "1.10", "2024-01-01"), 100, "10")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.yaml", "rules: [{profile: 1:30}]", "rule 1: profile: Wrong profile schedule"),
        ("p.yaml", "rules: [{profile: on}]", "expected 'slowdown'"),
        ("p.yaml", "rules: [{profile: 5}, {tasks: a}]", "rule 2: profile: It is missing"),
        ("p.yaml", "rules: [{tasks: , profile: 5}]", "rule 1: tasks: Write a pattern"),
        ("p.yaml", "rules: [{profil: 5}]", "rule 1: There is no key 'profil'. Did you mean profile?"),
        ("p.yaml", "rule: [{profile: 5}]", "Did you mean rules?"),
        ("p.yaml", "budget: {capture: 5}", "budget: There is no key 'capture'. Did you mean captures?"),
        ("p.yaml", "budget: {captures:5}", "needs a space"),
        ("p.yaml", "budget: {captures: -1}", "budget: captures: Write a whole number"),
        ("p.yaml", "budget: 10", "Write keys and values"),
        ("p.yaml", "rules: [{profile: 5, ranks: 0,1}]", "a value with a comma needs quotes"),
        ("p.yaml", "rules: [{profile: 5, options: memroy}]", "Did you mean memory?"),
        ("p.yaml", "profile: 5", "belongs in a rule"),
        ("p.yaml", "rules:\n- profile: 1\n  profile: 2", "line 3: The key 'profile' is given twice"),
        ("p.yaml", "rules: [{profile: 1, Profile: 2}]", "given twice"),
        (
            "p.yaml",
            "rules:\n- tasks: *_train\n  profile: 1",
            r"line 2 .* quotes around a value that starts with \*",
        ),
        ("p.yaml", "rules:\n- profile: 1\n  runs: * 2 * * *", "line 3 .* Put quotes"),
        ("p.yaml", "rules: [{profile: 1}]\n---\nrules: []", "A second document"),
        ("p.yaml", "rules: !!python/name:os.getcwd", "no tags"),
        ("p.yaml", "rules: \x07", "not valid YAML"),
        ("p.yaml", "# nothing", "has no rules"),
        ("p.yaml", b"\x81\x8d\xff", "Save it as UTF-8"),
        ("p.json", '{"rules": [], "rules": []}', "given twice"),
        ("p.json", '{"rules": [\n],}', "not valid JSON: .* line 2"),
        ("p.toml", "[[rules]]\nprofile = off", "not valid TOML: .*line 2.* in quotes"),
        ("p.toml", "[[rules]]\nprofile = 1\nprofile = 2", "each key once"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, name, text, message):
    with pytest.raises(SettingError, match=f"{name}: .*{message}"):
        read(text, name)


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 30)}]\n" for n in range(7))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.yaml", "#" * 100_001, "100,000 bytes at most"),
        ("p.yaml", LAUGHS, "aliases written out"),
        ("p.yaml", "rules: &self [*self]", "aliases written out"),
        ("p.yaml", f"rules: [&a {'x' * 50_000}{', *a' * 5000}]", "aliases written out"),
        ("p.yaml", "[" * 90_000, "10 levels at most"),
        ("p.json", "[" * 90_000, "nested too deeply"),
        ("p.toml", "a = " + "[" * 90_000, "nested"),
        ("p.json", json.dumps({"rules": [{"profile": 1}] * 201}), "the limit is 200"),
        ("p.json", json.dumps({"rules": {"profile": 1, "tasks": ["a"] * 501}}), "the limit is 500"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_past_a_limit_is_refused(read, name, text, message):
    with pytest.raises(SettingError, match=message):
        read(text, name)


def test_a_source_that_is_not_a_plan_file_is_refused(tmp_path):
    for source, message in (
        (tmp_path, "Is a directory"),
        ("s3://b/p.yaml", "on this machine"),
        (5, "a mapping"),
    ):
        with pytest.raises(SettingError, match=message):
            load_plan(source)


@pytest.mark.parametrize(
    ("module", "text"),
    [("yaml", "{}"), ("pendulum", YAML), ("croniter", "rules: {profile: 1, runs: 0 2 * * *}")],
)
def test_a_missing_library_names_the_extra(read, monkeypatch, module, text):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "mldiag.plans.yaml_text", raising=False)
    with pytest.raises(SettingError, match=f"(?i)needs .*{module}.*'plans' extra"):
        read(text)
    assert read('[[rules]]\nprofile = 1\nruns = "first of week"', "plain.toml").timezone == "UTC"
