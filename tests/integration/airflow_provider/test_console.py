"""The console inside a running Airflow, whose auth manager gives rights for each DAG: see dag_roles.py."""

import json
import re
from urllib.parse import quote

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from mldiag.model.identity import Task
from mldiag.viewers.ports import free_port
from tests.support.airflow import LOGIN_PASSWORD
from tests.support.airflow_tabs import WIDE
from tests.support.browser import open_page, wait_for_curve, wait_for_trace
from tests.support.console import get, start_console_process
from tests.support.listing import ids
from tests.support.processes import answers
from tests.support.routes import SECRET, guarded_run, requests_about
from tests.support.servers import serve
from tests.support.stored import Writer
from tests.support.user import wait_for

pytestmark = pytest.mark.xdist_group("airflow")
ODD_ID = "odd+run:1~&x=é"
SPEECH = Task("airflow", "1.10", "speech", "nightly", "train")
ELSEWHERE = Task("airflow", "staging", "vision", "nightly", "train")


@pytest.fixture(scope="module")
def vision(airflow):
    return airflow.trigger("vision", run_id=ODD_ID).wait()


@pytest.fixture(scope="module", autouse=True)
def others(airflow):
    for each in (SPEECH, ELSEWHERE):
        guarded_run(airflow.user.store, each).end()
    Writer(airflow.user.store, "of-no-dag", task=None).end()


def request_until_ready(client, method, path, **options):
    def answer():
        found = client.request(method, path, **options)
        return None if found.status_code == 503 else found

    return wait_for(answer, 150, path)


def task_page(url, task_id):
    return f"{url}/dags/vision/runs/{quote(ODD_ID)}/tasks/{task_id}"


def sign_in(page, name):
    page.locator("[name=username]").fill(name)
    page.locator("[name=password]").fill(LOGIN_PASSWORD)
    page.keyboard.press("Enter")


def frame_of(page):
    return page.wait_for_selector("iframe").content_frame()


def test_each_user_opens_and_lists_only_the_runs_of_their_own_dags(airflow, vision):
    runs = {"vision": vision.run("train").id, "speech": SPEECH.run_id}
    runs |= {"staging": ELSEWHERE.run_id, "no DAG": "of-no-dag"}
    expected = {
        "admin": set(runs),
        "operator": {"vision", "speech"},
        "eve": {"vision"},
        "rita": {"vision"},
        "noah": set(),  # he sees the DAG, but not its logs
        "sam": {"speech"},
    }
    for name, allowed in expected.items():
        with airflow.client(name) as client:
            statuses = {title: client.get(f"/runs/{run}").status_code for title, run in runs.items()}
            assert statuses == {title: 200 if title in allowed else 403 for title in runs}, name
            listed = set(ids(client, limit=500))
            assert {title for title, run in runs.items() if run in listed} == allowed, name


def test_capturing_and_saving_a_log_based_metric_need_the_right_to_edit(airflow, vision):
    run = f"/api/v1/runs/{vision.run('train').id}"
    for name, expected in (("rita", [403, 403]), ("eve", [409, 201])):  # it has ended, so nobody can capture
        with airflow.client(name) as client:
            capture = request_until_ready(client, "POST", f"{run}/profiles", json={"steps": 5})
            saving = request_until_ready(client, "POST", f"{run}/log-metrics", json={"name": "lines"})
            assert [capture.status_code, saving.status_code] == expected


def test_a_console_that_knows_nothing_of_airflow_leads_back_to_the_task(airflow, vision):
    details = get(f"{airflow.console_url}/api/v1/runs/{vision.run('train').id}").json()
    assert details["task_url"] == task_page(airflow.url, "train")


def test_no_route_answers_an_anonymous_user_or_reveals_another_dags_run(airflow):
    with airflow.client(None) as anonymous, airflow.client("eve") as eve:
        for method, path, options in requests_about(SPEECH.run_id):
            assert anonymous.request(method, path, **options).status_code == 401, path
            answer = request_until_ready(eve, method, path, **options)
            assert SECRET not in answer.text and answer.status_code < 500, path
            assert SPEECH.run_id not in path or not answer.is_success, path
        about = {"dag_id": "speech", "run_id": "nightly", "task_id": "train"}
        about["attempt"] = "a1"
        for path in ("/task", "/dag-run", "/dag", f"/runs/{SPEECH.run_id}/task-state"):
            assert [each.get(path, params=about).status_code for each in (anonymous, eve)] == [401, 403]


def test_a_program_uses_airflows_token_until_it_signs_out_and_no_other_site_uses_the_cookie(airflow, vision):
    page = f"/runs/{vision.run('train').id}"
    with airflow.client(None) as program, airflow.client("eve") as browser:
        program.headers["Authorization"] = f"Bearer {airflow.token('eve')}"
        assert program.get(page).status_code == 200
        program.get(f"{airflow.url}/api/v2/auth/logout")
        assert program.get(page).status_code == 401

        for foreign in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
            for method, path, options in requests_about(vision.run("train").id):
                if method != "GET":
                    answer = browser.request(method, path, headers=foreign, **options)
                    assert answer.status_code == 403 and "another site" in answer.text


def test_the_tab_finds_the_tasks_run_or_says_why_there_is_none(airflow, vision):
    with airflow.client("rita") as client:

        def tab(task_id, map_index="{MAP_INDEX}", run_id=ODD_ID):
            query = {"dag_id": "vision", "run_id": run_id, "task_id": task_id, "map_index": map_index}
            return client.get("/task", params=query, follow_redirects=True)

        for index in ("{MAP_INDEX}", "-1"):
            assert tab("train", index).url.path == f"/mldiag/runs/{vision.run('train').id}"
        assert "vision.fold[1]" in tab("fold", "1").text
        assert "has no map index 2 of fold" in tab("fold", "2").text
        assert tab("fold").url.params["task"] == "fold"  # the table of its runs
        assert "This task records no run" in tab("plain").text
        assert [tab("gone").status_code, tab("train", run_id="gone").status_code] == [404, 404]


def test_the_tab_of_a_slow_task_begins_with_its_finding(airflow):
    airflow.trigger("mldiag_slow_example", run_id="slow").wait()
    with open_page(**WIDE) as page:
        page.goto(f"{airflow.url}/dags/mldiag_slow_example/runs/slow/tasks/train_slowly")
        sign_in(page, "admin")
        page.get_by_role("link", name="Diagnostics", exact=True).click()
        expect(
            frame_of(page).get_by_text(re.compile(r"of a step .*\(train_slowly\.py:")).first
        ).to_be_visible()
        frame_of(page).wait_for_load_state()
        frame_of(page).evaluate("new Promise(requestAnimationFrame)")  # so that it has been painted
        page.screenshot(path=airflow.user.folder / "finding.png")


def test_from_a_link_through_the_login_and_from_airflows_pages_to_a_curve(airflow, vision):
    run, shots = vision.run("train"), airflow.user.folder
    with open_page(viewport={"width": 1200, "height": 900}) as page:  # clearly too narrow for Airflow's tabs
        asked = f"{airflow.url}/mldiag/runs/{run.id}?try=1"
        page.goto(asked)
        sign_in(page, "eve")
        page.get_by_role("heading", name="vision.train").wait_for()
        assert page.url == asked

        page.goto(task_page(airflow.url, "fold/mapped/1"))
        page.get_by_role("button", name="More", exact=True).click()  # it holds the tabs that do not fit
        page.get_by_role("menuitem", name="Diagnostics").click()
        frame_of(page).get_by_role("heading", name="vision.fold[1]").wait_for()
        page.screenshot(path=shots / "tab.png")
        frame_of(page).get_by_role("link", name="Open the task").click()
        page.wait_for_url(re.compile("/tasks/fold/mapped/1$"))

        page.get_by_role("link", name="Training").click()
        page.wait_for_url(re.compile("/plugin/mldiag/mldiag/"))
        frame_of(page).get_by_role("link", name="vision.train").wait_for()
        assert SECRET not in frame_of(page).content()
        frame_of(page).get_by_label("Search runs").fill("train")
        page.wait_for_url(re.compile(r"/plugin/mldiag/mldiag/\?search=train$"))
        page.reload()  # as for someone who was sent the address
        frame = frame_of(page)
        expect(frame.locator("tr.run .named a")).to_have_text(["vision.train"])
        page.screenshot(path=shots / "page.png")
        page.evaluate("dispatchEvent(new StorageEvent('storage', {key: 'theme', newValue: 'dark'}))")
        frame.locator("html[data-theme=dark]").wait_for()
        frame.get_by_role("link", name="vision.train").click()
        frame.get_by_role("heading", name="vision.train").wait_for()
        page.screenshot(path=shots / "dark.png")

        frame.goto(f"{airflow.url}/mldiag/runs/{run.id}/tensorboard")
        assert [step for step, _ in curve_in(frame).values()] == [199]
        with airflow.client("sam") as sam, airflow.client(None) as anonymous:
            data = f"{frame.url.partition('?')[0].partition('#')[0]}data/runs"
            assert [each.get(data).status_code for each in (sam, anonymous)] == [403, 401]

        asked_elsewhere = []
        page.on("requestfailed", lambda request: asked_elsewhere.append((request.url, request.failure)))
        frame.goto(f"{airflow.url}/mldiag/runs/{run.id}/profiles")
        assert "train 100" in wait_for_trace(page)
        outside = {why for url, why in asked_elsewhere if "gstatic.com/charts" in url}
        assert outside == {"csp"}  # blocked by the page's policy, before the test's browser could refuse it

        page.route("**/{api/v2,ui}/**", lambda route: route.abort())  # or Airflow's page would notice first
        page.context.clear_cookies()
        frame.goto(f"{airflow.url}/mldiag/")
        frame.get_by_role("heading", name="Your Airflow login has ended").wait_for()


def curve_in(frame):
    return wait_for_curve(frame, "loss", reaching=150)


@pytest.fixture
def second(airflow, user):
    """Another API server of that Airflow: under a path, with no console_url, and with viewers elsewhere."""
    port, viewer_port = free_port(), free_port()
    url, secret = f"http://127.0.0.1:{port}/flow", "known-to-both-servers"
    variables = {
        **airflow.user.env,
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__MLDIAG__CONSOLE_URL": "",
        "AIRFLOW__MLDIAG__VIEWER_URL": f"http://localhost:{viewer_port}",
        "AIRFLOW__MLDIAG__VIEWER_SECRET_CMD": f"echo {secret}",
        "AIRFLOW__API__EXPOSE_CONFIG": "true",
    }
    command = ["airflow", "api-server", "--apps", "core", "--host", "127.0.0.1", "--port", port]
    server = serve(user, "second-api", *command, env=variables)
    viewers = {"MLDIAG_VIEWER_SECRET": secret}
    start_console_process(user, "--store", airflow.user.store, port=viewer_port, env=viewers)
    wait_for(lambda: airflow.token("eve", url), 180, "the second API server")
    return url, f"http://localhost:{viewer_port}", psutil.Process(server.pid)


def test_under_a_path_the_links_lead_to_the_console_and_on_to_viewers_on_another_name(
    airflow, vision, second
):
    (url, viewers, server), run = second, vision.run("train")
    with airflow.page("eve", url) as page:
        page.goto(task_page(url, "train/details"))
        link = page.get_by_role("link", name="TensorBoard", exact=True).get_attribute("href")
        assert link == f"{url}/mldiag/runs/{run.id}/tensorboard?try=1"

        page.goto(task_page(url, "train/plugin/mldiag-run"))
        frame = frame_of(page)
        assert (
            frame.get_by_role("link", name="Open the task").get_attribute("href").startswith(f"{url}/dags/")
        )
        frame.get_by_role("link", name="View TensorBoard").click()
        assert [step for step, _ in curve_in(frame).values()] == [199]
        page.screenshot(path=airflow.user.folder / "viewer.png")
        assert frame.url.startswith(f"{viewers}/pass/")
        assert frame.evaluate("document.cookie") == "" and page.context.cookies(viewers) == []
        frame.goto(f"{url}/mldiag/runs/{run.id}/profiles")
        assert "train 100" in wait_for_trace(page) and frame.url.startswith(f"{viewers}/pass/")
        commands = answers(psutil.Process.cmdline, server.children(True)).values()
        assert not [words for words in commands if "tensorboard" in " ".join(words)]

    with airflow.client("sam", url) as sam, airflow.client(None, url) as anonymous:
        assert sam.get(link).status_code == 403
        login = anonymous.get(link, headers={"Accept": "text/html"}, follow_redirects=True).url
        assert (login.path, login.params["next"]) == ("/flow/auth/login", httpx.URL(link).raw_path.decode())
    with airflow.client("admin", url) as admin:
        shown = admin.get(f"{url}/api/v2/config", params={"section": "mldiag"}).text
        assert "viewer_url" in shown and "known-to-both" not in shown


BROKEN = """
import json, os, sys
from airflow.api_fastapi.app import init_auth_manager
from fastapi.testclient import TestClient
from airflow_provider_mldiag.plugin import MLDiagPlugin

init_auth_manager()
found = []
for variables in json.loads(sys.argv[2]):
    os.environ.update(variables)
    if not variables:
        sys.modules["pyarrow"] = None
    plugin = MLDiagPlugin()
    client = TestClient(plugin.fastapi_apps[0]["app"])
    answers = [client.get("/api/v1/", headers={"Cookie": f"_token={each}"}) for each in (sys.argv[1], "")]
    found.append([*(each.json()["message"] for each in answers), len(plugin.external_views)])
    for name in variables:
        del os.environ[name]
print(json.dumps(found))
"""


def test_a_wrong_setting_or_a_missing_extra_costs_only_the_console_and_says_what_to_do(airflow):
    secret = {"MLDIAG_VIEWER_SECRET": "known-to-both-servers"}
    cases = [
        ({"MLDIAG_VIEWERS_PER_USER": "many"}, "MLDIAG_VIEWERS_PER_USER", 4),
        (secret, "Set both, or neither", 4),
        ({**secret, "MLDIAG_VIEWER_URL": "http://127.0.0.1:1"}, "Airflow's own host name", 4),
        ({}, "pip install '.[console]'", 0),  # console_url leads elsewhere, so the UI gains nothing
    ]
    arguments = [airflow.token("eve"), json.dumps([variables for variables, *_ in cases])]
    output = airflow.user.call([*airflow.user.script(BROKEN, prelude=""), *arguments]).stdout
    for (_, says, views), found in zip(cases, json.loads(output.splitlines()[-1]), strict=True):
        assert says in found[0] and found[1:] == ["Sign in to Airflow to see why.", views]
