"""These tests import Airflow into their own process, but only once the first of them starts."""

import importlib
import logging

import pytest


@pytest.fixture(scope="session")
def airflow_home(tmp_path_factory):
    return tmp_path_factory.mktemp("airflow-home")


@pytest.fixture(autouse=True)
def imported_airflow(isolated, airflow_home, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(airflow_home))
    # Importing Airflow sets up logging for the whole process, which other tests must not inherit.
    handlers, level = list(logging.root.handlers), logging.root.level
    importlib.import_module("airflow")
    logging.root.handlers[:] = handlers
    logging.root.setLevel(level)
