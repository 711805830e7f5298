import re

import pytest

from mldiag.analysis.diagnosis.phrases import spellings
from mldiag.analysis.diagnosis.rules import load_rules
from mldiag.model.errors import SettingError


@pytest.mark.parametrize(
    ("pattern", "text", "matches"),
    [
        ("out of memory", "ran out  of memory.", True),
        ("oom", "retry_on_oom, cuda-oom-test, room", False),
        ("killed # {worker|workers}", "killed 12 workers", True),
        ("shard * missing", "missing shard", False),
        ("^KeyError", "no keyerror", False),
        ("killed$", "killed it", False),
        (r"frame \#0 (a+)", "frame #0 (a+)", True),
    ],
)
def test_phrases(pattern, text, matches):
    assert any(phrase.find(text) for phrase in spellings(pattern)) == matches


def test_built_in_rules_have_distinct_names():
    names = [rule.name for rule in load_rules().rules]
    assert len(set(names)) == len(names) > 200


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[rule]]\ncause = "capasity"\nmatch = "x y"', "Did you mean capacity?"),
        ('[[rule]]\ncause = "hang"\nmatches = "x"', "Did you mean match?"),
        ('[[rule]]\ncause = "hang"', "It needs match"),
        ('[[rule]]\ncause = "hang"\nmatch = [1]', "match takes text"),
        ('[[rule]]\ncause = "hang"\nmatch = "*"', "no word"),
        ('[[rule]]\ncause = "hang"\nmatch = "' + "{a|b}" * 40 + '"', "spellings"),
        ('[rule]\ncause = "hang"', "[[rule]]"),
        ("cause: hang", "not valid TOML"),
    ],
)
def test_a_wrong_rule_is_named_with_its_fix(tmp_path, text, message):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(SettingError, match=re.escape(message)) as raised:
        load_rules([str(tmp_path / "own.toml")])
    assert "own.toml" in str(raised.value)
