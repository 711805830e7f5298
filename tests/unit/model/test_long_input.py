"""Fuzzing found patterns that took time by the square of a number's length. These would take hours."""

import pytest

from mldiag import SettingError
from mldiag.model.margins import parse_margins
from mldiag.model.quantities import parse_bytes, parse_seconds


@pytest.mark.parametrize("parse", [parse_bytes, parse_seconds, parse_margins])
def test_a_very_long_number_is_refused(parse):
    with pytest.raises(SettingError):
        parse("9" * 1_000_000 + "!")
