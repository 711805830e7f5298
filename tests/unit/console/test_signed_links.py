"""Viewers on another host name: an embedded console signs links, and the viewers' server takes them."""

import contextlib
import hashlib
import html
import re
import time

import pytest
from fastapi.testclient import TestClient
from itsdangerous import TimestampSigner

from mldiag.console.app import create_app
from mldiag.console.server import standalone_app
from mldiag.model.links import url_segment
from mldiag.settings import load_console_settings, load_settings
from tests.support.routes import SECRET, guarded_run, requests_about
from tests.support.stored import Member, Writer, task

SHARED = {"viewer_url": "https://viewers.example/tb", "viewer_secret": "known-to-both-servers"}
VISION, SPEECH = task("vision").run_id, task("speech").run_id
EVE = Member("eve", reads=["speech"], edits=["vision"])


@pytest.fixture(autouse=True)
def runs(user):
    Writer(user.store, task=task("vision")).end()  # it has nothing to show, so no viewer starts
    guarded_run(user.store, task("speech")).end()


def embedded(principal=EVE, **changes):
    async def authenticate(_):
        return principal

    app = create_app(load_settings(), load_console_settings(SHARED | changes), authenticate, embedded=True)
    return TestClient(app, "https://airflow.example", follow_redirects=False)


def viewers(**changes):
    app = standalone_app(load_settings(), load_console_settings(SHARED | changes))
    return TestClient(app, "https://viewers.example", follow_redirects=False)


def link_to(address, principal=EVE):
    with embedded(principal) as airflow:
        return airflow.get(address).headers["location"]


def enter(server, link):
    """Returns the page, and the root of the console for the link's session."""
    page = server.get(link, follow_redirects=True)
    return page, re.match(r".*/pass/[^/]+", str(page.url))[0]


def link_back(answer):
    return html.unescape(re.search(r'href="([^"]*)">Open it through Airflow', answer.text)[1])


@contextlib.contextmanager
def clock_off_by(seconds):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TimestampSigner, "get_timestamp", lambda _: int(time.time() + seconds))
        yield


def test_the_embedded_console_signs_only_after_its_check_and_serves_no_viewer(user):
    with embedded(Member("rita", reads=["vision"])) as airflow:
        for address in ("/runs/{}/tensorboard", "/runs/{}/profiles", "/tensorboard?run={}"):
            assert airflow.get(address.format(VISION)).headers["location"].startswith(SHARED["viewer_url"])
            assert airflow.get(address.format(SPEECH)).status_code == 403
        assert airflow.get(f"/tensorboard?run={VISION}&pipeline_run_of={SPEECH}").status_code == 403
        odd = Writer(user.store, "an id/with.signs", task=task("speech")).end().run_id
        assert airflow.get(f"/tensorboard?run={url_segment(odd)}").status_code == 403
        assert "Waiting for the run to start" in airflow.get("/runs/later/tensorboard").text
        for method, path, options in requests_about(VISION):
            if path.startswith(("/viewers", "/api/v1/instances")):
                answer = airflow.request(method, path, **options)
                assert answer.status_code == 404 and "served by https://viewers.example/tb" in answer.text


def test_viewers_on_another_port_of_airflows_own_name_are_refused():
    with embedded(viewer_url="https://AIRFLOW.example:8443") as airflow:
        answer = airflow.get("/instances")
    assert answer.status_code == 400 and "a name of its own" in answer.text


def test_a_session_has_the_users_name_and_rights_on_the_linked_dag_alone():
    with viewers() as server:
        page, root = enter(server, link_to(f"/runs/{VISION}/profiles?attempt=a1"))
        assert str(page.url) == f"{root}/runs/{VISION}/profiles?attempt=a1"
        assert "has no finished profile" in page.text and ">eve<" in page.text
        assert "frame-ancestors" not in page.headers["content-security-policy"]
        assert "default-src 'self'" in page.headers["content-security-policy"]

        # Eve may read the other DAG, but this link does not say so.
        re_aimed = server.get(f"{root}/runs/{SPEECH}/tensorboard")
        assert re_aimed.status_code == 403
        assert link_back(re_aimed) == f"https://airflow.example/runs/{SPEECH}/tensorboard"
        for method, path, options in requests_about(SPEECH):
            assert SECRET not in server.request(method, root + path, **options).text
        edit = {"runs": [VISION], "deleted": True}
        assert server.post(f"{root}/api/v1/run-edits", json=edit, follow_redirects=False).is_redirect
        for address in ("/pipelines", "/sweep", "/api/v1/exports/runs", f"/runs/{VISION}/pipeline"):
            assert server.get(root + address).headers["location"] == f"https://airflow.example{address}"
        for address in ("/", f"/runs/{VISION}/logs?text=a", f"/api/v1/runs/{VISION}", "/instances"):
            assert server.get(root + address).headers["location"] == f"https://airflow.example{address}"


def test_without_a_link_the_viewers_server_accepts_nobody_unless_it_has_a_login():
    with viewers() as server:
        for method, path, options in requests_about(SPEECH):
            answer = server.request(method, path, **options)
            assert answer.status_code == 401 and "Open it from Airflow" in answer.text
    with viewers(console_token="for-the-administrator") as server:
        headers = {"Authorization": "Bearer for-the-administrator"}
        assert server.get(f"/runs/{SPEECH}", headers=headers).status_code == 200
        assert enter(server, link_to(f"/runs/{VISION}/profiles"))[0].status_code == 200


@pytest.mark.parametrize("seconds", [-120, 3600])
def test_an_expired_link_leads_back_for_a_new_one(seconds):
    with clock_off_by(seconds):
        link = link_to(f"/runs/{VISION}/profiles?attempt=a1")
    with viewers() as server:
        answer = server.get(link)
    assert answer.status_code == 401 and "This link has expired" in answer.text
    assert link_back(answer) == f"https://airflow.example/runs/{VISION}/profiles?attempt=a1"


def test_an_altered_link_says_so_and_leads_nowhere():
    link, other = (link_to(f"/runs/{run}/profiles") for run in (VISION, SPEECH))
    entrance, _, signed = link.partition("?link=")
    with viewers() as server, viewers(viewer_secret="not-the-same-as-airflows") as stranger:
        _, root = enter(server, link)
        answers = [
            stranger.get(link),
            server.get(link[:-5]),
            server.get(f"{other.rpartition('.')[0]}.{link.rpartition('.')[2]}"),
            server.get(entrance),
            server.get(f"{entrance}?link=%ff.%C3%A9.%00"),
            server.get(f"{entrance}?link={root.rpartition('/')[2]}"),  # a session token cannot renew itself
            server.get(f"{SHARED['viewer_url']}/pass/{signed}/runs/{VISION}/profiles"),
        ]
    for answer in answers:
        assert answer.status_code == 401 and "This link is not valid" in answer.text
        assert "airflow.example" not in answer.text


def test_a_session_ends_with_its_time_and_with_its_server():
    link = link_to(f"/runs/{VISION}/profiles")
    with viewers(viewer_access=0.001) as brief, viewers() as restarted:
        address = f"{SHARED['viewer_url']}/{brief.get(link).headers['location'][2:]}"
        time.sleep(0.01)
        for server in (brief, restarted):
            answer = server.get(address)
            assert answer.status_code == 401 and "Your access has ended" in answer.text
            assert link_back(answer) == f"https://airflow.example/runs/{VISION}/profiles"


def test_rights_on_thousands_of_dags_travel_in_a_form_and_leave_addresses_short():
    many = [hashlib.sha1(bytes(number)).hexdigest() for number in range(5000)]
    with embedded(Member("eve", reads=[*many, "vision"])) as airflow:
        form = airflow.get("/instances").text
    action, link = (re.search(f'{name}="([^"]+)"', form)[1] for name in ("action", 'name="link" value'))
    from_airflow = {"Origin": "null", "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}
    with viewers() as server:
        landing = server.post(action, data={"link": link}, headers=from_airflow).headers["location"]
        assert len(landing) < 300 and landing.endswith("/instances")
        root = f"{SHARED['viewer_url']}/{landing[2:].removesuffix('/instances')}"
        statuses = [server.get(f"{root}/runs/{run}/profiles").status_code for run in (VISION, SPEECH)]
        assert statuses == [200, 403]
        assert server.post(f"{root}/api/v1/instances", json={}, headers=from_airflow).status_code == 403
