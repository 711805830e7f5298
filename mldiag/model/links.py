"""Builds console addresses from a run's identity alone, so that they work before the run exists."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import quote, unquote

from mldiag.model.identity import Pipeline, Task

DEFAULT_PORT = 8765
DEFAULT_CONSOLE_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


@dataclass(frozen=True)
class Links:
    """The addresses of a run's pages in the console."""

    diagnostics: str
    tensorboard: str
    profiles: str


def run_links(console_url: str | None, run_id: str, try_number: int | None = None) -> Links:
    """Return a run's links. Without ``console_url``, they use ``mldiag serve``'s default address."""
    page = f"{_root(console_url)}/runs/{url_segment(run_id)}"
    query = f"?try={try_number}" if try_number else ""
    return Links(page + query, f"{page}/tensorboard{query}", f"{page}/profiles{query}")


def pipeline_run_link(console_url: str | None, run_id: str) -> str:
    """TensorBoard on all runs of the pipeline run that this one belongs to."""
    return f"{_root(console_url)}/tensorboard?pipeline_run_of={url_segment(run_id)}"


def pipeline_page(pipeline: Pipeline) -> str:
    """Return the address of a pipeline's history, relative to the console's root."""
    return "/".join(["pipelines", *map(url_segment, pipeline)])


def pipeline_run_page(pipeline: Pipeline, pipeline_run: str) -> str:
    """Return the address of a pipeline run, relative to the console's root."""
    return f"{pipeline_page(pipeline)}/runs/{url_segment(pipeline_run)}"


def pipeline_run_url(console_url: str | None, task: Task) -> str:
    """Return the address of the page of a task's pipeline run."""
    return f"{_root(console_url)}/{pipeline_run_page(task.of_pipeline, task.pipeline_run)}"


def comparison_link(console_url: str | None, run_id: str, base_id: str | None) -> str:
    query = f"?base={url_segment(base_id)}" if base_id else ""
    return f"{_root(console_url)}/runs/{url_segment(run_id)}/compare{query}"


def _root(console_url: str | None) -> str:
    return (console_url or DEFAULT_CONSOLE_URL).rstrip("/")


def task_url(task: Task | None, airflow_url: str | None, kfp_url: str | None) -> str | None:
    """Return the address of the task in Airflow, or of its pipeline run in KFP."""
    if task is None:
        return None
    pipeline, run, name = (
        quote(text, safe="", errors="replace") for text in (task.pipeline, task.pipeline_run, task.task)
    )
    if task.orchestrator == "airflow" and airflow_url is not None:
        mapped = "" if task.index is None else f"/mapped/{task.index}"
        return f"{airflow_url}/dags/{pipeline}/runs/{run}/tasks/{name}{mapped}"
    if task.orchestrator == "kfp" and kfp_url is not None:
        return f"{kfp_url}/#/runs/details/{run}"
    return None


def url_segment(text: str) -> str:
    """Turn any text into one URL path segment. Tildes replace percent signs, which proxies decode."""
    escaped = quote(text, safe="", errors="surrogatepass").replace("~", "%7E").replace(".", "%2E")
    return escaped.replace("%", "~")


def from_url_segment(segment: str) -> str:
    return unquote(segment.replace("~", "%"))
