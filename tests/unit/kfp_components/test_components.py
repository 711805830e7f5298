"""The ready-made components' YAML files and documentation."""

import pytest

from mldiag_kfp import components
from tests.integration.kfp_components.backend import compiled
from tests.support.user import ROOT

FILES = {name: ROOT / f"kfp_components/{name}.yaml" for name in components.__all__}


@pytest.mark.parametrize("name", FILES)
def test_the_yaml_is_up_to_date(name, tmp_path):
    fresh, kept = (compiled(each, tmp_path)[0] for each in (getattr(components, name), FILES[name]))
    assert {**fresh, "sdkVersion": ""} == {**kept, "sdkVersion": ""}, "run `make components`"


@pytest.mark.parametrize("name", FILES)
def test_every_input_has_a_description(name):
    inputs = getattr(components, name).component_spec.inputs
    assert [key for key, each in inputs.items() if not each.description] == []
