"""Requests that schemathesis generates from the API's own OpenAPI document."""

from urllib.parse import urlencode

import schemathesis
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from tests.support.stored import Writer, console_client, task
from tests.support.timelines import nightly

EXAMPLES = 15  # of each route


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
