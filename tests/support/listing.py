"""Asks a console in this process for its list of runs."""

from mldiag.console.api.search_schemas import RunList
from tests.support.user import strict_json, wait_for


def listed(client, **query):
    """Returns the list of runs, once the index is built."""

    def complete():
        answer = client.get("/api/v1/runs", params=query)
        assert answer.status_code in (200, 503), answer.text
        return answer.status_code == 200 and answer.json()["index"]["progress"] is None and answer

    answer = wait_for(complete, what="the index")
    RunList.model_validate(strict_json(answer.text))
    return answer.json()


def ids(client, **query):
    return [run["id"] for run in listed(client, **query)["runs"]]


def states(client):
    return {run["id"]: run["state"] for run in listed(client)["runs"]}
