import sys

import pytest


@pytest.fixture(autouse=True)
def without_tensorflow(monkeypatch):
    """TensorBoard's readers run without TensorFlow, as in a viewer. Importing it takes seconds."""
    if "tensorflow" not in sys.modules:
        monkeypatch.setitem(sys.modules, "tensorflow", None)
