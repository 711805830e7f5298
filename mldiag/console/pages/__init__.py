"""The pages, a file for each. Their templates and scripts bear the same names."""

from mldiag.console.pages import api_reference, charts, instances, logs, run, runs

ROUTERS = [each.router for each in (runs, run, charts, logs, instances, api_reference)]
