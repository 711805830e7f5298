"""Reads pages and chart data from a console in the test's own process."""

import html
import re

from fastapi.testclient import TestClient

from mldiag.console.app import create_app
from mldiag.console.charts.downsample import ChartWindow
from mldiag.settings import load_settings
from mldiag.viewers.located import locate

WHOLE = ChartWindow(buckets=10_000)


def attempts_in(store, run="r", allowed=()):
    return locate(load_settings({"store": str(store), "allowed_stores": list(allowed)}), run).attempts


def read(curves, attempts, *wanted, window=WHOLE):
    with curves.request(attempts) as request:
        return list(request.curves(wanted, window))


def console(**settings):
    return TestClient(create_app(load_settings(settings)))


def text(answer, part="main"):
    """The visible words of the element with this tag or id."""
    pattern = r"<(main)\b[^>]*>(.*)</main>" if part == "main" else rf'<(\w+) id="{part}"[^>]*>(.*?)</\1>'
    markup = re.search(pattern, answer.text, re.DOTALL)[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())
