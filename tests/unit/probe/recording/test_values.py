"""What becomes of the values that a script records."""

import types

import pytest

from mldiag.probe.recording import values as values_module
from mldiag.probe.recording.values import ClassifiedValues


def test_a_wrong_entry_of_a_nested_mapping_costs_only_itself():
    class Config(dict):
        def __getitem__(self, key):
            return super().__getitem__(key) if key != "missing" else 1 / 0

    loop, shared, deep = {"fine": 1}, {"x": 2}, 3
    loop["again"] = loop
    for _ in range(400):
        deep = {"d": deep}
    values = {"a/x": 4, "a": shared, "b": shared, "loop": loop, "c": Config(missing=0, text="5", fine=6)}
    found = ClassifiedValues(types.MappingProxyType({**values, **deep}), set())
    assert found.known == {"a/x": 4, "b/x": 2, "loop/fine": 1, "c/fine": 6, "/".join("d" * 400): 3}
    assert set(found.refused) == {"a/x", "loop/again", "c/missing", "c/text"}


def test_nested_mappings_give_paths(record_run):
    job = record_run("""
        import collections, types
        for step in range(3):
            classes = collections.OrderedDict({0: 0.5, "tumour": types.MappingProxyType({"core": step})})
            metrics.record({"loss": 1, "val": {"dice": 0.8, "by_class": classes, "none": {}}}, step=step)
        metrics.record("test", {"dice": 0.7})
    """)
    expected = {"loss": 1, "val/dice": 0.8, "test/dice": 0.7}
    expected |= {"val/by_class/0": 0.5, "val/by_class/tumour/core": 2}
    assert {name: job.run.last_metrics.get(name) for name in expected} == expected
    assert (job.run.series("val/by_class/tumour/core").steps, job.warnings) == ([0, 1, 2], [])


def test_nested_names_tell_training_from_validation(record_run):
    run = record_run("""
        for step in range(6):
            metrics.record({"loss": {"train": step}}, step=step)
            if step % 3 == 2:
                metrics.record({"loss": {"val": step}}, step=step // 3 + 30)
    """).run
    assert (run.step, run.series("loss/val").steps) == (5, [30, 31])


def test_a_string_or_a_vector_costs_one_warning_and_spoils_nothing(record_run):
    job = record_run("""
        import numpy as np
        for step in range(50):
            metrics.record({"before": step, "text": "1.5", "vector": np.ones(3), "after": -step}, step=step)
    """)
    about_text, about_vector = job.warnings
    assert ("'text'" in about_text, "shape (3,)" in about_vector) == (True, True)
    after = job.run.series("after")
    assert (after.steps, after.values) == (list(range(50)), [-step for step in range(50)])
    assert not {"text", "vector"} & set(job.run.metric_names())


@pytest.mark.parametrize(
    "call",
    ["record(5)", "record('a')", "record({1: 2.0})", "record({'a': 1j})", "record({'a': 1}, step='x')"],
)
def test_a_wrong_call_costs_one_warning(record_run, call):
    job = record_run(f"metrics.{call}; metrics.{call}; metrics.record('fine', 1)")
    assert (len(job.warnings), job.run.series("fine").steps, job.run.series("fine").values) == (1, [0], [1])


def test_names_past_the_limit_are_refused_and_the_others_go_on(record_run, monkeypatch):
    monkeypatch.setattr(values_module, "MAX_SERIES", 3)
    job = record_run('for step in range(5): metrics.record({"loss": step, f"loss_{step}": 0}, step=step)')
    assert "up to 3 names" in job.warnings[0]
    assert job.run.series("loss").values == list(range(5))
    assert [name for name in job.run.metric_names() if "loss_" in name] == ["loss_0", "loss_1"]
