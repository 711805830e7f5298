import argparse
import dataclasses
import pathlib
import re

import numpy
import pydantic
from hypothesis import given
from hypothesis import strategies as st

from mldiag.model.identity import Task, path_key
from mldiag.model.jsontext import plain_config
from mldiag.model.links import from_url_segment, url_segment


def test_the_id_of_a_task_never_changes():
    assert Task("airflow", "default", "dag", "manual__1", "train").run_id == "c1381b200b3063fc"


def test_each_part_of_a_task_changes_its_id():
    task = Task("airflow", "prod", "a", "b", "c", 0)
    changed = [dataclasses.replace(task, **{field.name: None}) for field in dataclasses.fields(task)]
    assert len({each.run_id for each in [task, *changed]}) == 7


@given(st.text(), st.text())
def test_names_become_distinct_safe_path_segments(one, other):
    assert re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", path_key(one))
    for different in {other, one.upper(), path_key(one)} - {one}:
        assert path_key(different) != path_key(one)


@given(st.text(min_size=1))
def test_any_id_survives_a_link(text):
    assert re.fullmatch(r"[\w~-]+", url_segment(text), re.ASCII)
    assert from_url_segment(url_segment(text)) == text


def test_a_config_of_any_kind_becomes_plain_data():
    @dataclasses.dataclass
    class Model:
        layers: tuple

    loop = []
    loop.append(loop)
    config = argparse.Namespace(
        model=Model((1, 2)), out=pathlib.Path("/x"), lr=numpy.float32(0.5), by={1: None}
    )
    assert plain_config(config) == {"model": {"layers": [1, 2]}, "out": "/x", "lr": 0.5, "by": {"1": None}}
    assert plain_config(pydantic.create_model("Config", lr=(float, 0.1))()) == {"lr": 0.1}
    assert "nested too deeply" in str(plain_config({"loop": loop}))
