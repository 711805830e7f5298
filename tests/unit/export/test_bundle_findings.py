"""A bundle says why its run is slow."""

import html
import json
import zipfile

from mldiag.model.step_parts import Hotspot, Place
from tests.support.findings import rank_time
from tests.support.in_process_cli import user as user
from tests.support.stored import Writer

SECRET = "planted0config0value"


def test_the_report_and_the_json_have_all_findings_of_the_last_measured_attempt_as_masked_text(user):
    hotspots = [Hotspot("input", Place(f"/{SECRET}/<script>.py", 41, "decode"), 5.0)]
    hotspots += [Hotspot("python", Place("/train.py", 7, "mix"), 3.0)]
    times = [rank_time(input=50, python=30, forward=20, hotspots=hotspots)]
    first = Writer(user.store, "r", config={"password": SECRET}, started_at=100.0, rank_times=times)
    first.record([0], {"step_parts/input": [0.05]}, "step_parts").record([0], {"loss": [1]}).end("failed", 1)
    Writer(user.store, "r", attempt="a2").end("failed", 1)
    user.mldiag("bundle", "r", "-o", "b.zip")
    with zipfile.ZipFile(user.folder / "b.zip") as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}

    state, page = json.loads(files["job_state.json"]), files["report.html"]
    assert [finding["kind"] for finding in state["findings"]] == ["input", "python"]
    assert state["speed"]["step"]["input"] == 0.05
    for finding in state["findings"]:
        for text in (finding["summary"], finding["advice"], *finding["evidence"]):
            assert html.escape(text) in page
    assert "/***/&lt;script&gt;.py:41" in page and "<script" not in page
    assert "<td>waiting for input</td><td>50 ms</td><td>50.0%</td>" in page
    assert [name for name, text in files.items() if SECRET in text] == []
    assert [name for name, text in files.items() if "step_parts/input" in text] == ["system_metrics.csv"]
