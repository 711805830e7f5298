"""A config value stays as it was typed, from the command and KFP, and numbers stay numbers."""

import json

import pytest

from mldiag.model.config_values import config_value
from mldiag_kfp.options import Options, checked_options
from mldiag_kfp.ready_made import options_from_inputs
from tests.support.config_values import TEXTS, TYPED
from tests.support.listing import ids, listed
from tests.support.stored import Writer, console_client


@pytest.mark.parametrize("text", [*TEXTS, "0.1234567890123456789", "1e-999", "1e999", "9" * 5000, "", "[1,"])
def test_what_a_number_would_change_stays_text(text):
    assert config_value(text) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("0.01", 0.01), ("3e-4", 0.0003), ("2.5E-05", 0.000025), ("0.00001", 1e-5), ("1.0", 1.0)],
        *[("32", 32), ("-1", -1), ("0", 0), ("0.0", 0.0), ("true", True), ("null", None), ('"7"', "7")],
        ('{"versions": [3.9, 3.10], "lr": 1e-3}', {"versions": [3.9, "3.10"], "lr": 0.001}),
    ],
)
def test_the_rest_is_json(text, value):
    assert repr(config_value(text)) == repr(value)


def test_the_command_stores_them_as_typed(user):
    user.run(["true"], *(f"--config={key}={text}" for key, text in TYPED.items()), "--config=lr=0.01")
    assert user.json("show", "latest")["config"] == {**TYPED, "lr": 0.01}


def test_a_filter_tells_versions_and_ids_apart_and_still_compares_numbers(user):
    typed = {"a": ("1.10", "007", "0.010", "1e3"), "b": ("1.1", "7", "0.1", "500")}
    for run, texts in typed.items():
        config = dict(zip(("version", "id", "lr", "steps"), map(config_value, texts), strict=True))
        Writer(user.store, run, config={**config, "seed": 2**60 + 1}).record([1], {"loss": [1.5]}).end()
    wanted = {"version=1.10": "a", "version=1.1": "b", "id=007": "a", "id=7": "b"}
    wanted |= {"lr=0.01": "a", "lr>0.05": "b", "steps=1000": "a", "steps>600": "a"}
    with console_client() as client:
        assert {each: "".join(ids(client, where=f"config.{each}")) for each in wanted} == wanted
        assert len(ids(client, where="metric.loss=1.50")) == 2
        assert listed(client)["runs"][0]["config"]["seed"] == str(2**60 + 1)  # a browser would round a number


def test_kfp_carries_them_into_the_step():
    config = {**TYPED, "lr": 0.01, "seed": 2**60 + 1}
    assert Options.decode(checked_options({}, config, None, None).encode()).config == config
    given = json.loads(json.dumps({"image": "i", "run_config": config}))
    assert options_from_inputs(given).config == config
