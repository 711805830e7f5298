"""Real captures of PyTorch and TensorFlow, from the run's page into XProf's trace viewer."""

import re

from playwright.sync_api import expect

from tests.support.browser import wait_for_trace
from tests.support.console import start_console
from tests.support.user import wait_for

PATIENT = {"MLDIAG_EXIT_WAIT": "300"}
STUCK = """
    def stuck():
        open("stuck", "w").close()
        time.sleep(600)

    stuck()
"""
MARKUP = "<img src=x onerror=alert(1)>[bold]"


def marked_steps(events):
    return sorted(int(name.split()[1]) for name in events if re.fullmatch(r"train \d+", name))


def test_a_pytorch_capture(user, page):
    script = f"""
        import torch

        def square(ctx, x):
            time.sleep(0.01)
            return x @ x

        operation = type({MARKUP!r}, (torch.autograd.Function,), {{"forward": staticmethod(square)}})
        batches = torch.utils.data.DataLoader(torch.ones(10, 300), batch_size=1)
        for batch in mldiag.steps(batches):
            operation.apply(batch.T * batch)
    """
    flags = ("--run-id", "r", "--profile", "3-5", "--profile-options", "python,shapes,memory")
    user.run(user.script(script), *flags, env=PATIENT)
    assert MARKUP in user.mldiag("profiles", "r").stdout

    page.goto(f"{start_console(user)}/runs/r")
    sessions = page.locator("#profiles")
    expect(sessions).to_contain_text(re.compile(r"Step time .* over 3 steps\s+input \d+%\s+compute \d+%"))
    page.get_by_text("Top operations").click()
    expect(sessions.get_by_role("cell", name=MARKUP, exact=True)).to_be_visible()
    assert page.locator("main img").count() == 0

    page.get_by_role("link", name="Open in XProf").click()
    events = wait_for_trace(page)
    assert marked_steps(events) == [3, 4, 5]
    assert {"aten::mm", MARKUP} <= events
    assert any(name.endswith("): square") for name in events)


def test_a_tensorflow_capture(user, page):
    script = """
        import tensorflow as tf

        square = tf.function(lambda x: x @ x)
        for step in mldiag.steps(range(8)):
            square(tf.ones((300, 300)))
    """
    user.run(user.script(script), "--run-id", "r", "--profile", "3-5", env=PATIENT)
    page.goto(f"{start_console(user)}/runs/r/profiles")
    events = wait_for_trace(page)
    assert marked_steps(events) == [3, 4, 5]
    assert "MatMul" in events


def test_a_request_that_one_host_answers_and_another_never_does(user, page):
    hosts = {"answers": user.script(STUCK), "silent": ["sleep", "600"]}
    for host, command in hosts.items():
        user.start(user.wrapped(command, "--run-id", "r", "--attempt", "a", "--host", host))
    wait_for(lambda: [len(run.hosts) for run in user.runs()] == [2], what="both hosts")
    wait_for((user.folder / "stuck").exists)
    user.mldiag("capture", "r", "--duration", "1s", "--hosts", "all")

    page.goto(f"{start_console(user)}/runs/r")
    sessions = page.locator("#profiles")
    expect(sessions).to_contain_text("Rank 0: no whole step in", timeout=90_000)
    page.get_by_text("Hosts and ranks").click()
    page.get_by_text("Top operations").click()
    expect(sessions).to_contain_text("train.py: stuck")
    expect(sessions).to_contain_text(re.compile(r"silent\s+(requested|expired)"))

    answered, unanswered = user.json("profiles", "r")[0]["parts"]
    assert (unanswered["host"], unanswered["rank"], unanswered["summary"]) == ("silent", None, None)
    with open(answered["stacks"]) as stacks:
        assert "stuck" in stacks.read()
    expect(sessions).to_contain_text(answered["stacks"])
    assert answered["stacks"] in user.mldiag("profiles", "r").stdout
    page.get_by_role("link", name="Open in XProf").click()
    assert any(name.endswith("): stuck") for name in wait_for_trace(page))
