"""The tags that a job is given, and those of its blocks."""

SWEEP = """
    for name in ("small", "large"):
        with mldiag.run(name, tags=[name, os.environ["API_TOKEN"]] if name == "small" else None):
            metrics.record("loss", 1.0)
"""
ONE_BLOCK = """
    with mldiag.run(tags="own, block"):
        metrics.record("loss", 1.0)
"""


def tags(user):
    return {run.name: run.tags for run in user.runs()}


def test_children_inherit_the_tasks_tags_and_keep_their_own_to_themselves(user):
    secret = "plainlookingvalue4711"
    user.run(user.script(SWEEP), "--tag", "a,b", "--tag", secret, env={"API_TOKEN": secret})
    assert tags(user) == {
        "train.py": ["***", "a", "b"],
        "small": ["***", "a", "b", "small"],
        "large": ["***", "a", "b"],
    }
    assert secret.encode() not in user.stored_bytes()


def test_a_block_adds_to_its_wrappers_tags_and_tags_a_run_of_its_own(user):
    user.run(user.script(ONE_BLOCK), "--name", "wrapped", env={"MLDIAG_TAGS": "team"})
    user.call(user.script(ONE_BLOCK))
    assert tags(user) == {"wrapped": ["block", "own", "team"], "train.py": ["block", "own"]}


def test_a_wrong_tag_stops_the_command_before_the_job(user):
    refused = user.run(["touch", "ran"], "--tag", "x" * 65, check=False)
    assert (refused.returncode, "64 characters" in refused.stderr) == (2, True)
    assert not (user.folder / "ran").exists()
