"""Where Airflow serves the console."""

from __future__ import annotations

from urllib.parse import urlsplit

from airflow.sdk import conf

from mldiag.console.extra import missing_extra

PREFIX = "/mldiag"


def airflow_url() -> str:
    """Without a closing slash. It may be only a path, or empty."""
    return (conf.get("api", "base_url", fallback="") or "").rstrip("/")


def known_url() -> str | None:
    """Only if it also holds outside Airflow's own pages."""
    return airflow_url() if urlsplit(airflow_url()).netloc else None


def path() -> str:
    return urlsplit(airflow_url()).path + PREFIX


def for_links() -> str | None:
    """In the API server, which knows whether it has the console."""
    return None if missing_extra() else airflow_url() + PREFIX


def for_logs() -> str | None:
    """On a worker, which does not. Without the extra, the address says what to install."""
    if url := known_url():
        return url + PREFIX
    # As Airflow guesses its own address. A worker with the extra is likely all of Airflow on one machine.
    return None if missing_extra() else f"http://localhost:{conf.get('api', 'port', fallback='8080')}{path()}"
