"""Describes small jobs for the loopback server."""

from mldiag import vertex
from tests.support.google_cloud.jobs import IMAGE
from tests.support.google_cloud.server import PROJECT, REGION

PLACE = {"project": PROJECT, "location": REGION, "staging_bucket": "gs://tests/staging", "image": IMAGE}
STEPS = (
    "import mldiag, os, sys, time\nfor step in mldiag.steps(range(5)): mldiag.metrics.record('loss', step)\n"
)


def training(script=None, **given):
    """Return a job that records five steps and then runs ``script``, with the fields ``given``."""
    command = {"command": ["python", "-c", STEPS + script]} if script is not None else {}
    return vertex.Training(**{**PLACE, **command, **given})
