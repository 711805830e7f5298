import shlex

import pytest

from tests.support.user import MLDIAG


@pytest.mark.parametrize(
    ("flags", "variables", "says"),
    [
        (["--profile", "110-100"], {}, "    110-100\n        ^^^\n"),
        (["--profile-ranks", "some"], {}, "choice of ranks"),
        (["--config", "lr"], {}, "KEY=VALUE"),
        (["--run-id", ""], {}, "it is empty"),
        (["--store", "nowhere://x"], {}, "no driver for nowhere://"),
        ([], {"MLDIAG_CONSOLE_URL": "nonsense"}, "MLDIAG_CONSOLE_URL"),
    ],
)
def test_wrong_usage_exits_2_before_the_job_starts(user, flags, variables, says):
    done = user.run(["touch", "started"], *flags, env=variables, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr
    assert list(user.folder.iterdir()) == []


def test_a_wrong_schedule_in_python_raises_before_the_block(user):
    done = user.call(user.script("with mldiag.run(profile='100-'): print('started')"), check=False)
    assert (done.returncode, done.stdout, "ScheduleError" in done.stderr) == (1, "", True)


def test_the_first_line_is_the_link_or_a_command_that_opens_the_run(user):
    linked = user.run(["true"], "--run-id", "r/1", env={"MLDIAG_CONSOLE_URL": "https://ml.example/diag/"})
    assert linked.stderr.splitlines()[0] == "mldiag: run r/1: https://ml.example/diag/runs/r~2F1"
    command = user.run(["true"], "--store", "my store", "--name", "away").stderr.split("`")[1]
    assert "away" in user.call([MLDIAG, *shlex.split(command)[1:]], cwd="/").stdout


def test_every_reading_command_gives_json_and_text(user):
    user.run(
        user.script("metrics.record('loss', 0.5, step=3); print('one\\ntwo')"),
        "--name",
        "n",
        "--profile",
        "9",
    )
    (listed,) = user.json("runs")
    shown = user.json("show", listed["id"][:6])
    assert (listed["name"], listed["state"], shown["exit_code"]) == ("n", "succeeded", 0)
    assert [event["kind"] for event in shown["events"]] == ["started", "ended"]
    assert len(shown["attempts"]) == len(shown["hosts"]) == 1
    assert shown["tensorboard_dir"].startswith(str(user.store))
    assert user.json("metrics", "n")[0] == "loss"
    assert [(point["step"], point["value"]) for point in user.json("metrics", "n", "loss")] == [(3, 0.5)]
    assert [line["text"] for line in user.json("logs", "n", "--tail", "1")] == ["two"]
    assert [(profile["id"], profile["state"]) for profile in user.json("profiles", "n")] == [
        ("step-9", "skipped")
    ]
    for arguments, says in (
        ("runs", listed["id"]),
        ("show n", "succeeded"),
        ("metrics n loss", "\t0.5"),
        ("profiles n", "never reached"),
    ):
        assert says in user.mldiag(*arguments.split()).stdout


def test_what_is_missing_is_named_with_the_nearest_match(user):
    assert user.json("runs") == []
    user.run(user.script("metrics.record('loss', 1)"))
    for arguments, says in (
        ("show nope", "has no run 'nope'"),
        ("metrics latest los", "Did you mean 'loss'"),
        ("logs latest --attempt 2", "no attempt '2'"),
    ):
        done = user.mldiag(*arguments.split(), "--json", check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert says in done.stderr
