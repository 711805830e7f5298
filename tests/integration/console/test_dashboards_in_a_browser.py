"""Every dashboard of the viewers works through the allowlist. The ``page`` fixture notes refusals."""

import re
from urllib.parse import urlencode

import pytest

from tests.support.console import get, open_viewer, start_console

SUMMARIES = """
sys.modules["tensorflow"] = None  # the writer would import it, which takes seconds
import torch
from torch.utils.tensorboard import SummaryWriter

with SummaryWriter("logs") as writer:
    writer.add_custom_scalars({"mine": {"both": ["Multiline", ["loss"]]}})
    writer.add_graph(torch.nn.Linear(2, 2), torch.ones(2))
    writer.add_hparams({"width": 17}, {"score": 0.5}, run_name="trial")
    for step in range(2):
        writer.add_scalar("loss", 1 - step, step)
        writer.add_histogram("weights", torch.arange(9), step)
        writer.add_image("picture", torch.rand(3, 8, 8), step)
        writer.add_audio("sound", torch.zeros(80), step)
        writer.add_text("note", "a few words", step)
        writer.add_pr_curve("curve", torch.tensor([0, 1]), torch.tensor([0.2, 0.8]), step)
        writer.add_mesh("shape", torch.rand(1, 3, 3), global_step=step)
"""
# The request that brings each dashboard its content.
DASHBOARDS = {
    "timeseries": "timeseries/imageData",
    "scalars": "scalars/scalars",
    "custom_scalars": "custom_scalars/scalars",
    "images": "images/individualImage",
    "audio": "audio/individualAudio",
    "graphs": "graphs/graph",
    "distributions": "distributions/distributions",
    "histograms": "histograms/histograms",
    "text": "text/text",
    "pr_curves": "pr_curves/pr_curves",
    "hparams": "hparams/session_groups",
    "mesh": "mesh/meshes",
}


def test_tensorboard_shows_every_kind_of_summary(user, console_url, page):
    user.run(user.script(SUMMARIES), "--run-id", "r")
    viewer = str(open_viewer(f"{console_url}/runs/r/tensorboard")).partition("?")[0]
    page.set_viewport_size({"width": 1400, "height": 3000})
    for dashboard, content in DASHBOARDS.items():
        # Only the fragment changes, so TensorBoard switches dashboards without loading again.
        with page.expect_response(re.compile(f"/plugin/{content}")) as answer:
            page.goto(f"{viewer}?tagFilter=.#{dashboard}")
        assert answer.value.ok, dashboard


@pytest.mark.xdist_group("trained")
def test_each_tool_of_xprof_gets_its_data(trained, user, page):
    front = f"{start_console(user, '--store', trained.store)}/runs/jax/profiles"
    base = str(open_viewer(front)).partition("?")[0]
    run = min(get(f"{base}runs").json())
    tools = get(f"{base}run_tools", params={"run": run}).json()
    assert len(tools) > 5
    for tool in tools:
        with page.expect_response(re.compile(r"/profile/data\?")) as answer:
            page.goto(f"{base}?{urlencode({'run': run, 'tag': tool})}")
        assert answer.value.ok, tool
