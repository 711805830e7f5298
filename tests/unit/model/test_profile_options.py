import pytest

from mldiag import SettingError
from mldiag.model.profile_options import ProfileOptions, options_text, parse_options


@pytest.mark.parametrize(
    "value",
    [
        "python, host_level=3, slowdown=50%, cooldown=2min",
        " Python = ON ,Host-Level: 3,slowdown=1.5x,cooldown=120,",
        {"python": True, "host level": 3, "slowdown": 1.5, "cooldown": "2 minutes", "shapes": False},
        "{'python': True, 'host_level': 3, 'slowdown': 1.5, 'cooldown': 120}",
        ["python=off,host_level=3,slowdown=1.5,cooldown=120s", "", "python"],
    ],
)
def test_options_read_the_same_however_they_are_given(value):
    expected = ProfileOptions(python=True, host_level=3, slowdown=1.5, cooldown=120)
    assert parse_options(value) == parse_options(options_text(value)) == expected


@pytest.mark.parametrize(
    ("value", "says"),
    [
        ("shape", "Did you mean shapes"),
        ("memory=lots", "true or false"),
        ("framework=keras", "jax, torch"),
        ("slowdown=1", "at least 5%"),
    ],
)
def test_a_wrong_option_names_its_fix(value, says):
    with pytest.raises(SettingError, match=says):
        parse_options(value)
