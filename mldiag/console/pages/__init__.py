"""The HTML pages. Each has a template of the same name, and most have scripts in ``static``."""

from mldiag.console.pages import api_reference, lists, performance, run, speed

ROUTERS = [each.router for each in (lists, run, speed, performance, api_reference)]
