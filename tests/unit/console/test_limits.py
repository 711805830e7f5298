"""Requests that exceed a limit, or that would be costly if they were read as patterns."""

import pytest

from mldiag.console.auth import limits
from tests.support.stored import Writer, console_client


def test_a_long_address_and_a_large_body_are_refused(user):
    Writer(user.store, "r")
    with console_client() as client:
        assert client.get(f"/api/v1/runs?search={'x' * limits.MAX_URL_LENGTH}").status_code == 414
        pieces = (b" " * 100_000 for _ in range(11))  # sent without a length
        assert client.post("/api/v1/runs/r/profiles", content=pieces).status_code == 413


def test_a_user_who_sends_too_many_requests_is_told_to_wait(user, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS_PER_SECOND", 0.01)
    monkeypatch.setattr(limits, "REQUEST_BURST", 3.5)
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
