"""From a task's link to a drawn curve and a rendered trace, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

import mldiag
from mldiag.model.identity import path_key
from mldiag.model.links import run_links
from mldiag.viewers.ports import free_port
from tests.support.browser import wait_for_curve, wait_for_trace
from tests.support.console import curve, open_viewer, reverse_proxy, run_try, start_console
from tests.support.user import BIN, wait_for

LONG_WAIT = {"timeout": 90_000}
PAUSING_TRAINING = """
    import jax

    def wait_until(name):
        while not os.path.exists(name):
            time.sleep(0.05)

    double = jax.jit(lambda x: 2 * x)
    for step in mldiag.steps(range(1000)):
        if step in (40, 60):
            print("waiting at", step, flush=True)
            wait_until(f"go-{step}")
        double(jax.numpy.ones(8)).block_until_ready()
        metrics.record("loss", 1000 - step)
"""


def marked_steps(events):
    return sorted(int(name.split()[1]) for name in events if re.fullmatch(r"train \d+", name))


def test_links_opened_before_the_task_follow_it_to_its_end(user, page):
    links = run_links(start_console(user), "live")
    scalars, trace = page.context.new_page(), page.context.new_page()
    for tab, link in [(page, links.diagnostics), (scalars, links.tensorboard), (trace, links.profiles)]:
        tab.goto(link)
        expect(tab.locator("h1")).to_have_text("Waiting for the run to start")

    command = user.wrapped(user.script(PAUSING_TRAINING), "--run-id", "live", "--profile", "50-52")
    job = user.start(command, env={"MLDIAG_SHIP_INTERVAL": "1s"})
    expect(page.locator("#log")).to_contain_text("waiting at 40", **LONG_WAIT)
    expect(page.locator("#ending")).to_have_text("running")
    expect(trace.locator("#notice")).to_contain_text("The schedule is 50-52. The last step is", **LONG_WAIT)
    assert len(wait_for_curve(scalars, reaching=35)) == 1

    page.click("#environment summary")
    (user.folder / "go-40").touch()
    assert marked_steps(wait_for_trace(trace)) == [50, 51, 52]
    expect(page.locator("#profiles .state")).to_have_text("done", **LONG_WAIT)
    assert job.poll() is None

    (user.folder / "go-60").touch()
    wait_for_curve(scalars, reaching=900)  # with no reload
    expect(page.locator("#ending")).to_have_text("succeeded", **LONG_WAIT)
    expect(page.locator("#metrics")).to_contain_text("at step 999")
    expect(page.locator("#environment details")).to_have_attribute("open", "")
    every_point = [{step: 1000 - step for step in range(1000)}]
    wait_for(lambda: list(curve(scalars.url).values()) == every_point, what="every point")


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize("strip", [True, False], ids=["stripped", "passed on"])
def test_pages_and_viewers_load_under_a_path_prefix(trained, user, page, strip):
    port, run = free_port(), mldiag.open_store(trained.store).run("jax")
    with reverse_proxy(port, "/team/ml", strip) as public:
        start_console(user, "--store", trained.store, port=port, env={"MLDIAG_CONSOLE_URL": public})
        page.goto(f"{public}/")
        page.get_by_role("link", name="train.py").click()
        expect(page).to_have_url(f"{public}/runs/jax")
        expect(page.locator("#profiles")).to_have_css("border-radius", "12px")

        page.get_by_role("link", name="View TensorBoard").click()
        ((step, loss),) = wait_for_curve(page, reaching=299).values()
        assert (step, loss) == (299, pytest.approx(run.last_metrics["loss"], abs=1e-4))
        assert page.url.startswith(f"{public}/viewers/")

        if strip:
            page.goto(run_links(public, "jax").profiles)
            assert marked_steps(wait_for_trace(page)) == list(range(100, 111))
        else:
            page.goto(f"{public}/runs/jax")
            page.get_by_role("row", name="steps-20-22").get_by_role("link").click()
            assert marked_steps(wait_for_trace(page)) == [20, 21, 22]


def test_the_link_under_a_try_opens_that_try(user, console_url, page):
    first = "for step in range(150): metrics.record('loss', 9 - step / 50, step=step)\nsys.exit(3)"
    run_try(user, 1, "a", user.script(first), check=False)
    run_try(
        user,
        2,
        "b",
        user.script("for step in range(100, 200): metrics.record('loss', step / 199, step=step)"),
    )

    page.goto(run_links(console_url, "task", 1).diagnostics)
    expect(page.locator("#ending")).to_have_text("failed exit code 3")
    page.get_by_role("link", name="View TensorBoard").click()
    assert wait_for_curve(page) == {"try-1-a": (149, 6.02)}

    page.goto(run_links(console_url, "task", 1).diagnostics)
    page.get_by_role("link", name="Try 2").click()
    expect(page.locator("#ending")).to_have_text("succeeded")
    page.goto(run_links(console_url, "task", 2).tensorboard)
    assert wait_for_curve(page) == {"try-2-b": (199, 1)}

    page.goto(run_links(console_url, "task").tensorboard)
    assert set(wait_for_curve(page)) == {"try-1-a", "try-2-b"}


def test_users_text_stays_text(user, console_url, page):
    markup = '<img src=x onerror="alert(1)"><b>é漢&amp;</b>'
    script = user.script(
        f"metrics.record({markup!r}, 1.5)\nprint({markup!r}, flush=True)\nos.write(1, b'\\xff')"
    )
    names = [
        part for flag in ("--run-id", "--name", "--attempt", "--host") for part in (flag, f"../{markup}?#%")
    ]
    user.run([*script, markup], *names, "--config", f"k={markup}", text=False)

    page.goto(console_url)
    expect(page.locator("tbody a")).to_have_text(f"../{markup}?#%")
    page.click("tbody a")
    for part in ("h1", "#metrics", "#log .terminal", "#config", "#about", "#events", "#environment"):
        expect(page.locator(part)).to_contain_text(markup)
    assert page.locator("main img, main b").count() == 0
    assert list(curve(open_viewer(f"{page.url}/tensorboard"), markup).values()) == [{0: 1.5}]

    page.goto(run_links(console_url, f"missing {markup}").diagnostics)
    expect(page.locator("#notice")).to_contain_text(f"missing {markup}")


@pytest.mark.xdist_group("trained")
def test_stock_tensorboard_opens_the_runs_own_folder(trained, user, page):
    run, port = mldiag.open_store(trained.store).run("jax"), free_port()
    # A copy, since it writes caches into what it reads.
    user.call(["cp", "-R", trained.json("show", "jax")["tensorboard_dir"], "logdir"])
    command = [BIN / "tensorboard", "--logdir", "logdir", "--host", "127.0.0.1", "--port", port]
    with (user.folder / "output").open("w") as output:
        user.start(command, env={"TMPDIR": str(user.folder)}, stdout=output, stderr=output)
    wait_for(lambda: f":{port}/" in (user.folder / "output").read_text(), what="TensorBoard")
    address, attempt, loss = f"http://127.0.0.1:{port}", path_key(run.attempts[0].id), run.series("loss")

    stored = {attempt: pytest.approx(dict(zip(loss.steps, loss.values, strict=True)))}
    wait_for(lambda: curve(address) == stored, what="the stored loss")
    page.goto(f"{address}/data/plugin/profile/index.html?run={attempt}/steps-100-110&tag=trace_viewer@")
    assert marked_steps(wait_for_trace(page)) == list(range(100, 111))
