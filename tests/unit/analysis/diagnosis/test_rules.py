import re

import pytest

from mldiag.analysis.diagnosis.phrases import spellings
from mldiag.analysis.diagnosis.rules import load_rules
from mldiag.model.errors import SettingError
from tests.support.user import ROOT

SAMPLE = re.search(r"```toml\n(.*?)```", (ROOT / "docs/failures.md").read_text(), re.DOTALL)[1]
FAILS = 'raise RuntimeError("FlexLM: all 20 seats are in use")'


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


def test_the_documented_rule_decides_for_a_job_and_for_one_that_failed_before_it_existed(user):
    (user.folder / "rules").mkdir()
    (user.folder / "rules/site.toml").write_text(SAMPLE.replace("\n", "\r\n"), encoding="utf-8-sig")
    user.run(user.script(FAILS), check=False)
    assert user.json("diagnose", "latest")["cause"] == "user_code"
    found = user.json("diagnose", "latest", "--rules", "rules/site.toml")
    assert (found["cause"], found["retry"], found["rule"]) == ("capacity", True, "site/licences")
    done = user.run(user.script(FAILS), env={"MLDIAG_FAILURE_RULES": "rules"}, check=False)
    assert f"advice: {found['advice']}" in done.stderr


@pytest.mark.parametrize(
    ("text", "told"),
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
def test_a_wrong_rule_is_named_with_its_fix(tmp_path, text, told):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(SettingError, match=re.escape(told)) as raised:
        load_rules([str(tmp_path / "own.toml")])
    assert "own.toml" in str(raised.value)


def test_wrong_rules_fail_before_the_job_starts(user):
    done = user.run(["touch", "started"], env={"MLDIAG_FAILURE_RULES": "absent.toml"}, check=False)
    assert (done.returncode, "absent.toml" in done.stderr, (user.folder / "started").exists()) == (
        2,
        True,
        False,
    )
