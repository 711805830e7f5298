"""The HTML pages. Each has a template of the same name, and most have scripts in ``static``."""

from mldiag.console.pages import api_reference, lists, performance, pipeline_run, run, speed

ROUTERS = [each.router for each in (lists, run, speed, performance, pipeline_run, api_reference)]
