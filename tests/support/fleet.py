"""Asks a console in this process about pipelines, and stores the nights of one."""

from mldiag.console.api.fleet_schemas import FleetWeek, PipelineHistory
from mldiag.store.formats.records import Info
from tests.support.stored import task
from tests.support.timelines import EPOCH, NIGHT, Timeline, noisy
from tests.support.user import strict_json, wait_for

VISION = "/api/v1/pipelines/airflow/default/vision"


def _complete(client, path, schema, query):
    def ask():
        answer = client.get(path, params=query)
        assert answer.status_code in (200, 503), answer.text
        found = strict_json(answer.text)
        return answer.is_success and found["index"]["progress"] is None and not found["unread"] and found

    found = wait_for(ask, what="all runs to be read")
    schema.model_validate(found)
    return found


def history(client, path=VISION, **query):
    return _complete(client, path, PipelineHistory, query)


def week(client):
    return _complete(client, "/api/v1/pipelines", FleetWeek, {})


def runs_in(found, name="train"):
    """Returns the run of each cell in a row, the oldest first."""
    row = next(row for row in found["tasks"] if row["name"] == name)
    return [cell and cell["run"] for cell in reversed(row["cells"])]


def marks(found, name="train"):
    return [run and run["mark"] for run in runs_in(found, name)]


def set_up(config=None, commit="aaa", command=(), gpus=0):
    devices = [{"kind": "gpu", "name": "L4"}] * gpus
    environment = {
        "host": {"cpus": 4},
        "git": {"commit": commit, "dirty": False},
        "command": ["train.py", *command],
    }
    return Info(config or {}, environment | {"devices": devices})


def night(
    store, number, seconds=0.1, state="succeeded", name="train", index=None, pipeline="vision", **fields
):
    """Stores a run whose steps hardly vary, so that a comparison finds even a small change."""
    of = task(pipeline, name, f"night-{number}", index)
    timeline = Timeline(store, task=of, at=fields.pop("at", EPOCH + number * NIGHT), **fields).wait(5)
    return timeline.steps(noisy(seconds, 60, number, 0.005)).end(state, step_time=seconds)
