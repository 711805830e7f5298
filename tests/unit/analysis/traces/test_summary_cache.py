"""Summaries that a reader computes."""

from pathlib import Path

import pytest

from mldiag.analysis import profile_summaries
from mldiag.analysis.traces import summary_cache
from mldiag.analysis.traces.stored import summaries_with_parts
from mldiag.model.trace_summary import TraceSummary
from tests.support.chrome_traces import converted, loop, span
from tests.support.timelines import Timeline

SUMMARY = TraceSummary("h", 0, "cpu", 1.0, 1, 1.0, None, None, None, operation_time=0.0)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/mldiag/summaries"


def test_a_trace_is_summarised_once_and_the_store_is_not_changed(user, cache):
    Timeline(user.store, "r").profiled(
        [0.001] * 3, [{"aten::mm": 0.0004}]
    ).end()  # whose summary has no parts
    run = user.latest()
    (profile,) = run.profiles
    trace, stored = (Path(profile.path, f"h0-rank0.{end}") for end in ("xplane.pb", "summary.json"))
    converted(user.folder, loop(1000, lambda at: [span("aten::mm", at, 400)])).replace(trace)
    assert profile_summaries(run, profile)[0].time is None
    (renewed,) = summaries_with_parts(run, profile)
    assert renewed.time.share("python") == pytest.approx(0.6)

    stored.unlink()
    trace.write_bytes(b"no longer readable")
    assert (profile_summaries(run, profile), run.problems, stored.exists()) == ([renewed], [], False)


def test_a_damaged_or_unusable_cache_only_costs_time(cache, monkeypatch):
    summary_cache.cached_summary("a", lambda: SUMMARY)
    (file,) = cache.iterdir()
    file.write_text("{")
    assert summary_cache.cached_summary("a", lambda: SUMMARY) == SUMMARY
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert summary_cache.cached_summary("a", lambda: SUMMARY) == SUMMARY


def test_the_cache_does_not_grow_without_end(cache, monkeypatch):
    monkeypatch.setattr(summary_cache, "_FILES_KEPT", 2)
    for name in "abcd":
        summary_cache.cached_summary(name, lambda: SUMMARY)
    assert len(list(cache.iterdir())) == 2
