"""The path of tests/integration/vertex, in a real project. It costs a few minutes of one machine."""

import os

import pytest
from google.cloud import aiplatform_v1, logging

import mldiag
from mldiag import vertex
from tests.support.user import ROOT, wait_for

NEEDED = ("PROJECT", "REGION", "BUCKET", "IMAGE", "TENSORBOARD", "SERVICE_ACCOUNT")
ENDPOINT = os.environ.get("MLDIAG_GOOGLE_ENDPOINT")  # read before the tests' isolation removes it


@pytest.mark.timeout(3600)
def test_a_job_ends_with_metrics_and_a_profile_in_the_store_and_in_googles_consoles(monkeypatch):
    if missing := [f"VERTEX_{name}" for name in NEEDED if f"VERTEX_{name}" not in os.environ]:
        pytest.fail(f"Set {', '.join(missing)}: see docs/reference/vertex.md.", pytrace=False)
    project, region, bucket, image, tensorboard, account = (os.environ[f"VERTEX_{name}"] for name in NEEDED)
    monkeypatch.setenv("MLDIAG_GOOGLE_ENDPOINT", ENDPOINT or "")
    monkeypatch.setenv("MLDIAG_PUBLISH_TO", os.environ.get("VERTEX_PUBLISH_TO", "cloud_logging"))
    place = {"project": project, "location": region, "staging_bucket": bucket, "image": image}
    attached = {"tensorboard": tensorboard, "service_account": account}
    training = vertex.Training(**place, **attached, source=ROOT / "dags/training", module="train_torch")
    result = vertex.run(training, profile="100-110", store=f"{bucket}/mldiag", poll_interval=2)

    run = mldiag.open_store(result.store).run(result.run_id)
    assert (run.state, len(run.series("loss")), run.profiles[0].state) == ("succeeded", 300, "done")
    assert [event["message"] for event in run.events if "publish" in event["message"]] == []
    options = {"api_endpoint": ENDPOINT or f"{region}-aiplatform.googleapis.com"}
    boards = aiplatform_v1.TensorboardServiceClient(transport="rest", client_options=options)
    profiles = f"{tensorboard}/experiments/{result.job.rpartition('/')[2]}/runs/profile"
    assert [each.plugin_name for each in boards.list_tensorboard_time_series(parent=profiles)] == ["profile"]
    logs = logging.Client(
        project=project, _use_grpc=False, client_options={"api_endpoint": ENDPOINT} if ENDPOINT else None
    )
    query = f'log_id("mldiag_metrics") jsonPayload.run_id="{run.id}"'
    wait_for(lambda: next(iter(logs.list_entries(filter_=query, page_size=10)), None), 120, "Cloud Logging")
