"""The index's own tests again, on PostgreSQL."""

import pytest

from tests.integration.index import test_keeping_current
from tests.integration.index.conftest import clock as clock
from tests.unit.index.fleet.test_history import *  # noqa: F403
from tests.unit.index.fleet.test_week import *  # noqa: F403
from tests.unit.index.test_labels_and_terms import *  # noqa: F403
from tests.unit.index.test_search import *  # noqa: F403

_OF_SQLITES_FILE = (
    "rebuilds_itself",
    "survives_a_deletion",
    "killed_builder",
    "share_one_index",
    "index_url",
)
globals().update(
    (name, test)
    for name, test in vars(test_keeping_current).items()
    if name.startswith("test_") and not any(part in name for part in _OF_SQLITES_FILE)
)


@pytest.fixture
def user(user, postgres, monkeypatch):
    monkeypatch.setenv("MLDIAG_INDEX_URL", postgres.database())
    yield user
    assert not list(user.folder.glob("xdg/cache/mldiag/index/*"))
