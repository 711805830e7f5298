"""Requests past a limit, and requests that schemathesis makes from the API's own description."""

from urllib.parse import urlencode

import pytest
import schemathesis
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from mldiag.console.auth import limits
from tests.support.stored import Writer, console_client, task
from tests.support.timelines import nightly

EXAMPLES = 15  # of each route


def test_a_long_address_and_a_large_body_are_refused(user):
    Writer(user.store, "r")
    with console_client() as client:
        assert client.get(f"/api/v1/runs?search={'x' * limits.MAX_URL_LENGTH}").status_code == 414
        pieces = (b" " * 100_000 for _ in range(11))  # sent without a length
        assert client.post("/api/v1/runs/r/profiles", content=pieces).status_code == 413


def test_a_visitor_who_asks_too_often_is_told_to_wait(user, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS_A_SECOND", 0.01)
    monkeypatch.setattr(limits, "REQUESTS_AT_ONCE", 3.5)
    with console_client() as client:
        answers = [client.get("/api/v1/instances") for _ in range(4)]
        assert client.get("/static/console.css").is_success
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert answers[-1].headers["Retry-After"] == "1"


@pytest.mark.parametrize("pattern", ["(a+)+$", "%a" * 90, "*a" * 90, "\\", "[[[", "a{1,99999}"])
def test_what_looks_like_a_pattern_is_only_text(user, pattern):
    Writer(user.store, "a" * 60, config={"k": "a" * 400}).print("a" * 30_000 + "!\n").print(
        f"{pattern}\n"
    ).end()
    with console_client() as client:
        for query in ({"search": pattern}, {"where": f"config.k~{pattern}"}):
            assert client.get("/api/v1/runs", params=query).json()["total"] == 0
        assert (
            client.get(f"/api/v1/runs/{'a' * 60}/logs/text", params={"text": pattern}).text.count("\n") == 1
        )


def test_no_generated_request_fails_the_server_or_gets_an_undocumented_answer(user):
    nightly(user.store, 1)
    run = (
        Writer(user.store, task=task("vision"))
        .record([0, 1], {"loss": [2, 1]})
        .print("loss 1\n")
        .end()
        .run_id
    )
    checks = [schemathesis.checks.not_a_server_error, schemathesis.checks.response_schema_conformance]
    with console_client() as client:
        schema = schemathesis.openapi.from_dict(client.get("/api/v1/openapi.json").json())
        operations = [each.ok() for each in schema.get_all_operations()]
        assert len(operations) > 25
        for operation in operations:

            @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
            @given(
                st.one_of([operation.as_strategy(mode) for mode in schemathesis.GenerationMode]),
                st.integers(0, 3),
            )
            def ask(case, of_a_real_run):
                if of_a_real_run and "run" in (case.path_parameters or ()):
                    case.path_parameters["run"] = run
                sent = case.as_transport_kwargs(base_url="http://testserver/api/v1")
                parts = {name: sent[name] for name in ("params", "json") if name in sent}
                assume(len(urlencode(parts.get("params") or {}, True)) < 60_000)  # the client's own limit
                case.validate_response(client.request(sent["method"], sent["url"], **parts), checks=checks)

            ask()
