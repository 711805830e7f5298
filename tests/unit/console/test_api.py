import math
import re
import time

import pytest

from mldiag.console.api.profiles import Session, SessionDetails, Sessions
from mldiag.console.api.runs import RunDetails
from mldiag.model.captures import Capture
from tests.support.stored import Member, Writer, console_client, task
from tests.support.user import ROOT, strict_json

VISION = task("vision", pipeline_run="manual__2026-01-01T00:00:00+00:00", index=2)
RUN = f"/api/v1/runs/{VISION.run_id}"


def checked(answer, schema):
    """The answer has the fields that the OpenAPI document promises, and no others."""
    assert answer.is_success, answer.text
    schema.model_validate(data := strict_json(answer.text))
    assert set(data) == set(schema.model_fields)
    return data


def test_a_run_has_its_attempts_from_every_store_and_leads_back_to_its_task(user):
    elsewhere = user.folder / "elsewhere"
    Writer(user.store, task=VISION, config={"lr": 1}).record([0], {"loss": [math.nan]}).end("failed", 1)
    Writer(elsewhere, task=VISION, config={"lr": 2}, attempt="a2", home=user.store).end()
    with console_client(allowed_stores=[elsewhere], airflow_url="https://airflow.example/x") as client:
        newest, first = (checked(client.get(RUN + query), RunDetails) for query in ("", "?attempt=a1"))
        page = client.get(f"/runs/{VISION.run_id}").text
    assert [(a["number"], a["state"], a["store"]) for a in newest["attempts"]] == [
        (1, "failed", str(user.store)),
        (2, "succeeded", str(elsewhere)),
    ]
    assert newest["attempts"][0]["last_metrics"] == {"loss": "NaN"}
    assert (first["config"], newest["config"], first["state"]) == ({"lr": 1}, {"lr": 2}, "succeeded")
    back = "https://airflow.example/x/dags/vision/runs/manual__2026-01-01T00%3A00%3A00%2B00%3A00/tasks/train"
    assert newest["task_url"] == f"{back}/mapped/2" and f'href="{back}/mapped/2"' in page


def test_sessions_come_newest_first_in_pages_and_from_all_attempts(user):
    for attempt in ("a1", "a2"):
        captures = [Capture(f"steps-{n}", 0, "scheduled", "done", time.time() + n, n, n) for n in range(3)]
        Writer(user.store, task=VISION, attempt=attempt, captures=captures).end()
    with console_client() as client:
        page = checked(client.get(f"{RUN}/profiles?offset=2&limit=2"), Sessions)
        assert client.get(f"{RUN}/profiles?attempt=a1").json()["total"] == 3
        details = checked(client.get(f"{RUN}/profiles/steps-1"), SessionDetails)
    assert page["total"] == 6
    assert [(s["attempt"], s["id"]) for s in page["sessions"]] == [("a2", "steps-0"), ("a1", "steps-2")]
    assert details["viewer"] == f"runs/{VISION.run_id}/profiles?attempt=a2&session=steps-1"
    assert "it is missing from the store" in details["problems"][0]


def test_a_capture_needs_edit_rights_and_a_running_job(user):
    job = Writer(user.store, task=VISION)
    with console_client(Member("reader", reads=["vision"])) as client:
        assert client.post(f"{RUN}/profiles", json={"steps": 5}).status_code == 403
        assert client.get(f"{RUN}/profiles").json()["total"] == 0
        assert "It needs edit rights" in client.get(f"/runs/{VISION.run_id}/sessions").text
    with console_client(Member("editor", edits=["vision"])) as client:
        session = checked(client.post(f"{RUN}/profiles", json={"duration": 1.5}), Session)
        assert (session["state"], session["trigger"], session["hosts"]) == ("requested", "on_demand", ["h0"])
        job.end()
        late = client.post(f"{RUN}/profiles", json={"steps": 5})
    assert late.status_code == 409 and "is not running" in late.json()["message"]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/api/v1/runs/none", None, 404, "no run 'none'"),
        ("/api/v2/runs", None, 404, "no such page"),
        (f"{RUN}?attempt=a9", None, 404, "It has: a1"),
        (f"{RUN}/profiles?limit=0", None, 400, "limit: "),
        (f"{RUN}/profiles/none/stacks", None, 404, "no profile session"),
        (f"{RUN}/export?format=xls", None, 400, "format: "),
        (f"{RUN}/profiles", {}, 400, "either a duration"),
        (f"{RUN}/profiles", {"step": 5}, 400, "step: "),
        (f"{RUN}/profiles", {"duration": "1m"}, 400, "1m"),
        (f"{RUN}/profiles", {"steps": 5, "hosts": ["h1"]}, 400, "It has: h0"),
    ],
)
def test_a_wrong_request_gets_its_cause_as_json(user, path, body, status, cause):
    Writer(user.store, task=VISION)
    with console_client() as client:
        answer = client.get(path) if body is None else client.post(path, json=body)
    assert answer.status_code == status and cause in answer.json()["message"]


def test_every_route_is_in_the_openapi_document_its_page_and_the_manual():
    with console_client() as client:
        document, page = client.get("/api/v1/openapi.json").json(), client.get("/reference").text
    manual = (ROOT / "docs/reference/api.md").read_text()
    listed = set(re.findall(r"`(GET|POST|PATCH|PUT|DELETE) (/\S+)`", manual))
    operations = {
        (method.upper(), path.removeprefix("/api/v1")): operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    assert listed == set(operations)
    for (_, path), operation in operations.items():
        assert f"/api/v1{path}" in page and operation["description"]
        assert all(parameter.get("description") for parameter in operation.get("parameters", [])), path
        assert "422" not in operation["responses"]
