"""Real captures of PyTorch and TensorFlow, from the run's page into XProf's trace viewer."""

import re

from playwright.sync_api import expect

from mldiag.model.step_parts import PARTS
from tests.support.browser import wait_for_trace
from tests.support.user import wait_for

LONG_EXIT_WAIT = {"MLDIAG_EXIT_WAIT": "300"}
STUCK = """
    def stuck():
        open("stuck", "w").close()
        time.sleep(600)

    stuck()
"""
MARKUP = "<img src=x onerror=alert(1)>[bold]"


def marked_steps(events):
    return sorted(int(name.split()[1]) for name in events if re.fullmatch(r"train \d+", name))


def test_a_pytorch_capture(user, console_url, page):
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
    user.run(user.script(script), *flags, env=LONG_EXIT_WAIT)
    assert MARKUP in user.mldiag("profiles", "r").stdout

    page.goto(f"{console_url}/runs/r")
    page.get_by_role("link", name="Summaries").click()
    sessions = page.locator("#sessions")
    expect(sessions).to_contain_text(re.compile(r"Step time .* over 3 steps"))
    parts = user.json("profiles", "r")[0]["parts"][0]["summary"]["time"]["parts"]
    largest = max(parts, key=parts.__getitem__)
    expect(sessions.locator(".legend")).to_contain_text(
        f"{PARTS[largest]} {parts[largest] / sum(parts.values()):.0%}"
    )
    page.get_by_text("Top operations").click()
    expect(sessions.get_by_role("cell", name=MARKUP, exact=True)).to_be_visible()
    assert page.locator("main img").count() == 0

    page.get_by_role("link", name="Open in XProf").click()
    events = wait_for_trace(page)
    assert marked_steps(events) == [3, 4, 5]
    assert {"aten::mm", MARKUP} <= events
    assert any(name.endswith("): square") for name in events)


def test_a_tensorflow_capture(user, console_url, page):
    script = """
        import tensorflow as tf

        square = tf.function(lambda x: x @ x)
        for step in mldiag.steps(range(8)):
            square(tf.ones((300, 300)))
    """
    user.run(user.script(script), "--run-id", "r", "--profile", "3-5", env=LONG_EXIT_WAIT)
    page.goto(f"{console_url}/runs/r/profiles")
    events = wait_for_trace(page)
    assert marked_steps(events) == [3, 4, 5]
    assert "MatMul" in events


def test_a_request_that_one_host_answers_and_another_never_does(user, console_url, page):
    hosts = {"answers": user.script(STUCK), "silent": ["sleep", "600"]}
    for host, command in hosts.items():
        user.start(user.wrapped(command, "--run-id", "r", "--attempt", "a", "--host", host))
    wait_for(lambda: [len(run.hosts) for run in user.runs()] == [2], what="both hosts")
    wait_for((user.folder / "stuck").exists)
    user.mldiag("capture", "r", "--duration", "1s", "--hosts", "all")

    page.goto(f"{console_url}/runs/r/sessions")
    sessions = page.locator("#sessions")
    expect(sessions).to_contain_text(re.compile("No whole step in .* on rank 0"), timeout=90_000)
    page.get_by_text("Hosts and ranks").click()
    page.get_by_text("Top operations").click()
    expect(sessions).to_contain_text("train.py: stuck")
    expect(sessions).to_contain_text(re.compile(r"silent\s*(requested|expired)"))

    answered, unanswered = user.json("profiles", "r")[0]["parts"]
    assert (unanswered["host"], unanswered["rank"], unanswered["summary"]) == ("silent", None, None)
    with open(answered["stacks"]) as stacks:
        assert "stuck" in stacks.read()
    assert "stuck" in page.request.get(page.get_by_role("link", name="Stacks").get_attribute("href")).text()
    assert answered["stacks"] in user.mldiag("profiles", "r").stdout
    page.get_by_role("link", name="Open in XProf").click()
    assert any(name.endswith("): stuck") for name in wait_for_trace(page))


def test_a_session_asked_for_by_keyboard_on_chosen_hosts_appears_and_completes_without_a_reload(
    user, console_url, page
):
    loop = user.script("for _ in mldiag.steps(iter(lambda: os.path.exists('stop'), True)): time.sleep(0.02)")

    def start(host, rank):
        command = user.wrapped(loop, "--run-id", "r/1", "--attempt", "a", "--host", host)
        return user.start(command, env={"RANK": str(rank), "WORLD_SIZE": "2"})

    jobs = [start("first", 0)]
    page.goto(f"{console_url}/runs/r~2F1/sessions")
    page.get_by_text("No profile sessions").wait_for()
    page.evaluate("window.neverReloaded = true")
    page.get_by_role("button", name="Capture new profile session").press("Enter")
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("checkbox", name="first").wait_for()
    jobs.append(start(MARKUP, 1))
    dialog.get_by_role("row", name=MARKUP).get_by_role("cell", name="1", exact=True).first.wait_for()
    expect(dialog.get_by_role("checkbox", name=MARKUP)).to_be_checked()

    dialog.get_by_label("Duration", exact=True).fill("1m")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("1m", timeout=90_000)
    dialog.get_by_role("checkbox", name="first").press("Space")
    dialog.get_by_label("Number of steps").fill("3")
    page.keyboard.press("Enter")

    card = page.get_by_role("article")
    expect(card).to_contain_text(re.compile("done.*on demand.*over 3 steps"), timeout=90_000)
    expect(card).to_be_focused()
    expect(card.get_by_role("link", name="Open in XProf")).to_be_visible()
    (session,) = user.json("profiles", "r/1")
    assert (session["hosts"], session["last_step"] - session["first_step"]) == ([MARKUP], 2)

    (user.folder / "stop").touch()
    assert [job.wait(60) for job in jobs] == [0, 0]
    expect(page.get_by_role("button", name="Capture new")).to_be_disabled(timeout=90_000)
    assert page.evaluate("window.neverReloaded") and page.locator("main img").count() == 0
