"""Explanations of trace files that belong to no run."""

import gzip
import json
from pathlib import Path

import pytest

from mldiag.analysis.findings.trace_files import explain_trace_files
from mldiag.analysis.traces.conversion import convert
from mldiag.model.errors import MLDiagError
from tests.support.chrome_traces import launched, loop

REAL = Path(__file__).parents[5] / "shared/traces"
EVENTS = loop(10_000, lambda at: launched("aten::mm", at, "gemm", at, 3000))
WHOLE = json.dumps({"traceEvents": EVENTS, "traceName": "a"}).encode()


def written(path, events=EVENTS, **after):
    data = json.dumps({"traceEvents": events, **after}).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data[:99]) + gzip.compress(data[99:]) if path.suffix == ".gz" else data)
    return path


def ranks(*paths):
    return [each.rank for each in explain_trace_files(paths).ranks]


def test_ranks_come_from_the_trace_then_from_its_name(tmp_path):
    told = written(tmp_path / "rank9.json.gz", distributedInfo={"rank": 4})
    named, unnamed = written(tmp_path / "in/h-rank0.trace.json.gz"), written(tmp_path / "other.json")
    convert(named, tmp_path / "in/h-rank0.xplane.pb", "h")
    (tmp_path / "in/config.json").write_text("{}")
    assert ranks(told, str(told), named, unnamed) == ranks(tmp_path) == [0, 1, 4]
    explanation = explain_trace_files([tmp_path / "in"])
    assert (explanation.steps, sum(explanation.step.values())) == (3, pytest.approx(0.01))
    assert (explanation.findings[0].kind, explanation.notes) == ("device_idle", [])
    with pytest.raises(MLDiagError, match="both traces of rank 4"):
        ranks(told, written(tmp_path / "rank_4.json"))


def test_a_trace_without_steps_has_no_step_time_and_promises_no_gain(tmp_path):
    unmarked = [event for event in EVENTS if event["cat"] != "user_annotation"]
    explanation = explain_trace_files([written(tmp_path / "a.json", unmarked)])
    (finding,) = explanation.findings
    assert (explanation.step, explanation.steps, finding.speedup) == ({}, 0, None)
    assert finding.share == pytest.approx(explanation.device_idle) == pytest.approx(14 / 23)
    assert "of the traced time" in finding.summary and "No steps are marked" in explanation.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "why"),
    [
        ("missing.json", None, "no such file"),
        ("empty.json", b"", "it is empty"),
        ("empty.xplane.pb", b"", "it is empty"),
        ("cut.json", WHOLE[: WHOLE.rindex(b"}}") + 2], "cut short"),
        ("cut.json.gz", gzip.compress(WHOLE)[:-30], "cut short"),
        ("cut.xplane.pb", b"\x0a\x50\x12", "damaged"),
        ("notes.txt", b"hello", "not a Chrome trace"),
        (
            "browser.json",
            WHOLE.replace(b'"cat": "', b'"cat": "blink.').replace(b"Step#", b""),
            "no operations",
        ),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, why):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(MLDiagError, match=f"{name}: .*{why}"):
        explain_trace_files([tmp_path / name])


def test_a_folder_without_traces_is_an_error(tmp_path):
    with pytest.raises(MLDiagError, match="holds no trace"):
        explain_trace_files([tmp_path])


@pytest.mark.skipif(not REAL.is_dir(), reason="needs real GPU traces in ../shared/traces")
@pytest.mark.parametrize(
    ("pattern", "idle", "kinds"),
    [
        ("hta-nccl*", 0.76, ["device_idle"]),
        ("hta-busy*", 0.02, ["precision"]),
        ("hta-ranks*", 0.54, ["device_idle", "communication"]),
        ("hta-alexnet*", 0.995, ["device_idle", "copies"]),
        ("*bert-h100*", 0.92, ["device_idle"]),
        ("*resnet-mi300*", 0.03, ["communication"]),
    ],
)
def test_real_traces(pattern, idle, kinds):
    explanation = explain_trace_files(REAL.glob(pattern))
    assert explanation.device_idle == pytest.approx(idle, abs=0.01)
    assert [each.kind for each in explanation.findings] == kinds
