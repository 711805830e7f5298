"""Captures on a real GPU hold its kernels, and their summaries tell the truth."""

import re

import pytest

from mldiag.analysis import profile_summaries
from mldiag.model.step_parts import MODEL_PARTS
from mldiag.model.trace_summary import shares
from tests.support.gpu import LOOPS, figure
from tests.support.models import chrome_events
from tests.support.user import wait_for, warnings_in


def summary_of(user, profile):
    (summary,) = profile_summaries(user.latest(), profile)
    top = [(each.name[:60], round(each.share, 3), each.count) for each in summary.operations[:6]]
    figure(profile.id, steps=summary.steps, step_time=summary.step_time, shares=shares(summary), top=top)
    return summary


@pytest.mark.parametrize("framework", LOOPS)
def test_a_scheduled_capture_has_the_true_step_time_and_the_products(user, framework):
    loop = """
        for step in mldiag.steps(range(60)):
            if step == 30:
                wait()
                began = time.perf_counter()
            metrics.record("loss", train())
        wait()
        print((time.perf_counter() - began) / 30)
    """
    done = user.run(user.script(LOOPS[framework], loop), "--profile", "10-19")
    figure(framework, truth=done.stdout, log=done.stderr)
    (profile,) = user.latest().profiles
    summary = summary_of(user, profile)
    assert (profile.state, profile.first_step, profile.last_step) == ("done", 10, 19)
    assert (summary.device, summary.steps, warnings_in(done.stderr)) == ("gpu", 10, [])
    assert summary.step_time == pytest.approx(float(done.stdout), rel=0.25)
    assert summary.time.share(*MODEL_PARTS) > 0.8 and summary.time.device_idle < 0.2
    products = [each for each in summary.operations if re.search("aten::mm|dot|gemm|nvjet", each.name)]
    assert sum(each.count for each in products if each.kind == "compute") >= 50
    assert sum(each.share for each in products) > 0.6


@pytest.mark.parametrize("framework", LOOPS)
def test_captures_on_demand_hold_the_devices_work(user, framework):
    loop = """
        import itertools
        for step in mldiag.steps(itertools.count()):
            loss = train()
            metrics.record("loss", loss)
            if step % 10 == 0: loss.item()
            if os.path.exists("enough"): break
    """
    job = user.start(user.wrapped(user.script(LOOPS[framework], loop)))
    wait_for(lambda: user.runs() and "loss" in user.latest().metric_names(), 100)
    user.mldiag("capture", "latest", "--steps", "4", "--wait")
    user.mldiag("capture", "latest", "--duration", "1s", "--wait")
    (user.folder / "enough").touch()
    assert (warnings_in(job.communicate()[1]), job.returncode) == ([], 0)
    by_steps, by_time = (summary_of(user, profile) for profile in user.latest().profiles)
    assert (by_steps.device, by_steps.steps, by_time.device) == ("gpu", 4, "gpu")
    assert min(each.time.share(*MODEL_PARTS) for each in (by_steps, by_time)) > 0.3


@pytest.mark.shares_the_gpu
def test_a_capture_of_many_kernels_keeps_to_its_budget_and_one_can_be_dropped_unread(user):
    script = user.script("""
        import resource, torch
        from mldiag.probe.capture.memory_budget import MemoryBudget
        def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        state, real = torch.ones(1, device="cuda"), MemoryBudget.check_before_stop
        for step in mldiag.steps(range(80)):
            for _ in range(3000): state.neg_()
            if step == 4: before = peak()
            if step == 70: print(peak() - before)
            if step == 72: MemoryBudget.check_before_stop = lambda _: "full"
            if step == 74: MemoryBudget.check_before_stop = real
    """)
    done = user.run(script, "--profile", "2, 5-69, 72-73, 76-77", "--profile-options", "max_memory=200MiB")
    _, long, dropped, after = user.latest().profiles
    figure("budget", grown=int(done.stdout) >> 20, last=long.last_step, log=done.stderr[-1500:])
    assert (long.state, long.cut_off, dropped.state, after.state) == ("done", True, "failed", "done")
    assert int(done.stdout) < 250 * 2**20
    assert sum(event.get("cat") == "kernel" for event in chrome_events(after.path)) == 6000
