"""Templates and scripts write the same number in the same way."""

import math
import random

import pytest

from mldiag.console import formatting
from mldiag.model import jsontext
from mldiag.model.number_text import describe_number, describe_time

UNITS = [None, "seconds", "bytes", "bytes_per_second", "percent", "watts"]
_WRITE = """async ([values, units]) => {
  const format = await import("/static/format.js");
  return JSON.parse(values).map((value) => [
    ...units.map((unit) => format.formatValue(value, unit)),
    ...(value >= 0 && value < 1e9 ? [format.formatShare(value), format.formatDuration(value)] : []),
  ]);
}"""


def test_scripts_and_templates_agree(page, console_url):
    chance = random.Random(0)
    values = [0.0, math.nan, math.inf, -math.inf, 0.125, 10.25, 2.5, 9999.96, 12344.5, 999_999_999.0, 1e300]
    values += [9.99996e-5, 9.995e-5, 0.9995, 99.95, 1023.99, 5e-324]
    values += [chance.choice((1, 1, -1)) * 10 ** chance.uniform(-9, 17) for _ in range(2000)]
    page.goto(f"{console_url}/reference")
    written = page.evaluate(_WRITE, [jsontext.dumps(values), UNITS])
    for value, texts in zip(values, written, strict=True):
        others = [formatting.percent(value), formatting.duration(value)] if 0 <= value < 1e9 else []
        assert texts == [*(formatting.amount(value, unit) for unit in UNITS), *others], value


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (describe_number, math.nan, "NaN"),
        (describe_number, 12345.6, "12,346"),
        (describe_number, 3e-5, "3e-5"),
        (describe_time, 4.768e-6, "4.77 µs"),
        (describe_time, 0.151, "151 ms"),
        (describe_time, 0.9996, "1 s"),
        (formatting.duration, 3725, "1 h 2 min"),
        (formatting.prose, "Run `a <b>` & `c", "Run <code>a &lt;b&gt;</code> &amp; `c"),
    ],
)
def test_values_read_as_people_write_them(write, value, text):
    assert write(value) == text
