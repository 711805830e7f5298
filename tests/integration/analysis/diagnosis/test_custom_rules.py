"""A user's own rules, applied to real jobs."""

import re

from tests.support.in_process_cli import user as user
from tests.support.user import ROOT

SAMPLE = re.search(r"```toml\n(.*?)```", (ROOT / "docs/reference/failures.md").read_text(), re.DOTALL)[1]
FAILS = 'raise RuntimeError("FlexLM: all 20 seats are in use")'


def test_the_documented_rule_decides_for_a_job_and_for_one_that_failed_before_it_existed(user):
    (user.folder / "rules").mkdir()
    (user.folder / "rules/site.toml").write_text(SAMPLE.replace("\n", "\r\n"), encoding="utf-8-sig")
    user.run(user.script(FAILS), check=False)
    assert user.json("diagnose", "latest")["cause"] == "user_code"
    found = user.json("diagnose", "latest", "--rules", "rules/site.toml")
    assert (found["cause"], found["retry"], found["rule"]) == ("capacity", True, "site/licences")
    done = user.run(user.script(FAILS), env={"MLDIAG_FAILURE_RULES": "rules"}, check=False)
    assert f"advice: {found['advice']}" in done.stderr


def test_wrong_rules_fail_before_the_job_starts(user):
    done = user.run(["touch", "started"], env={"MLDIAG_FAILURE_RULES": "absent.toml"}, check=False)
    assert (done.returncode, "absent.toml" in done.stderr, (user.folder / "started").exists()) == (
        2,
        True,
        False,
    )
