"""Following a clue from a run's overview into its log and its charts, and reading each rank's profile."""

import dataclasses
import re

from playwright.sync_api import expect

from mldiag.model.captures import Capture
from mldiag.model.trace_summary import Operation, TraceSummary
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout, profile_host
from mldiag.store.formats.records import encode
from tests.support.sampled_runs import sampled, waits_for_input
from tests.support.stored import Writer
from tests.support.verdicts import steps, traceback

BURIED = """
    import traceback
    def fail():
        raise OSError(28, "No space left on device", "password=hunter2hunter2")
    def flood(word):
        sys.stdout.write("".join(f"{word} {n} {'.' * 100}\\n" for n in range(25_000)))
        sys.stdout.flush()
    for step in mldiag.steps(range(30)):
        metrics.record("loss", 1.0 if step < 21 else float("nan"))
        print(f"step {step}", flush=True)
    flood("step")
    try:
        fail()
    except OSError:
        traceback.print_exc(file=sys.stdout)
    flood("closing")
    os._exit(1)
"""


def test_a_real_failure_in_the_middle_of_a_truncated_log(user, console_url, page):
    user.run(user.script(BURIED), "--run-id", "r", env={"MLDIAG_LOG_LIMIT": "100kB"}, check=False)
    assert "bytes of output are not stored" in user.mldiag("logs", "r", "--text", "[mldiag:").stdout
    current = page.locator("#log [aria-current]")
    page.goto(f"{console_url}/runs/r")
    page.get_by_role("link", name="View logs").click()
    expect(current).to_contain_text("OSError: [Errno 28] No space left on device: 'password=***")
    expect(current).to_be_in_viewport()
    page.go_back()
    page.locator("#verdict").get_by_role("link", name="in fail").click()
    expect(current).to_contain_text("in fail")
    page.go_back()
    page.locator("#alerts").get_by_role("link", name="Log").click()
    expect(current).to_contain_text("loss is NaN at step 21")
    page.go_back()
    page.locator("#alerts").get_by_role("link", name="Chart").click()
    expect(page.locator("#marked-step")).to_contain_text("step 21")
    expect(page.locator("#chart-filter")).to_have_value("loss")


def test_evidence_on_another_host_of_an_earlier_attempt_on_a_phone(user, console_url, page):
    Writer(user.store, "r", started_at=1e9).print(steps(1, 700)).end("cancelled", None)
    writer = Writer(user.store, "r", host="h1", ranks=[1], started_at=1e9)
    writer.print(steps(1, 700) + traceback("ValueError: a needle") + "closing\n" * 600).end("failed", 1)
    Writer(user.store, "r", attempt="a2").print("hay\n").end()
    page.set_viewport_size({"width": 390, "height": 600})
    page.goto(f"{console_url}/runs/r?attempt=a1")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("#verdict").get_by_role("link", name="a needle").click()
    current = page.locator("#log [aria-current]")
    expect(current).to_contain_text("ValueError: a needle")
    expect(current).to_be_in_viewport()
    expect(page.get_by_label("Host", exact=True)).to_have_value("h1")

    page.goto(f"{console_url}/runs/r/logs?text=needle")
    expect(page.locator("#log-others")).to_have_text("There are matches in Attempt 1.")
    page.locator("#log-others a").click()
    expect(page.locator("#log .line")).to_have_text([re.compile("a needle")])


def test_the_logs_times_and_its_time_filter_are_in_the_chosen_zone(user, console_url, page):
    Writer(user.store, "r", started_at=86400).print("early\n").print("late\n", 3600).end()
    page.goto(f"{console_url}/runs/r/logs")
    page.evaluate("document.documentElement.dataset.timeZone = 'Asia/Tokyo'")  # as Airflow's choice does
    page.click("#log-more")
    page.fill("[name=since]", "1970-01-02T09:30")
    expect(page.locator("#log .line")).to_have_text([re.compile("10:00:00.*late")])


def test_a_finding_opens_the_chart_of_its_part(user, console_url, page):
    writer = sampled(user.store, "r", [waits_for_input()])
    writer.record([110, 120], {"step_parts/input": [0.5, 0.06]}, "step_parts").end()
    page.goto(f"{console_url}/runs/r/speed")
    page.get_by_role("link", name="Show on the chart").click()
    expect(page.locator("#marked-step")).to_contain_text("step 110")
    expect(page.locator("#section-step_parts canvas")).to_be_visible()


def test_each_ranks_operations_are_per_step_and_an_unused_field_blocks_no_capture(user, console_url, page):
    captures = [Capture("s", rank, "scheduled", "done", 1e9, 1, 4) for rank in (0, 1)]
    Writer(user.store, "r", ranks=[0, 1], captures=captures)
    for rank, name in enumerate(("matmul", "conv")):
        operation = Operation(name, "compute", 0.2, 0.5, 12)
        summary = TraceSummary("h0", rank, "cpu", 0.4, 4, 0.1, 0, 0.2, 0, [operation])
        path = f"{RunLayout.of('r').session('a1', 's')}/{profile_host('h0', rank)}.summary.json"
        Files(str(user.store)).write(path, encode(dataclasses.replace(summary, operation_time=0.2)))
    printed = " ".join(user.mldiag("profiles", "r", "--ranks", "1").stdout.split())
    assert "conv compute 50 ms 50.0% 3" in printed and "matmul" not in printed

    page.goto(f"{console_url}/runs/r/sessions")
    page.get_by_text("Top operations").click()
    page.get_by_label("Summary of").select_option("Rank 1")
    cells = page.locator("[data-name=operations] td")
    expect(cells).to_have_text(["conv", "50 ms", "50%", "3"])
    expect(cells.first).to_be_visible()

    page.click("#capture")
    dialog = page.locator("#capture-dialog")
    for count in ("1000001", "0"):
        page.get_by_label("Number of steps").fill(count)
        dialog.get_by_role("button", name="Capture").click()
        expect(page.get_by_label("Number of steps")).to_be_focused()  # the browser says what is wrong
    page.get_by_label("A duration").check()
    dialog.get_by_role("button", name="Capture").click()
    expect(page.locator(".session").first).to_contain_text("on demand")
