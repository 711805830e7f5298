import pytest

from tests.support.browser import open_page
from tests.support.user import TRAIN, User


@pytest.fixture
def page():
    with open_page() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error.stack))
        refused = []
        page.on(
            "response", lambda got: got.status == 403 and "/viewers/" in got.url and refused.append(got.url)
        )
        yield page
        assert refused == [], "the allow-list lacks what a viewer's own page asks for"
        assert [fault for fault in faults if "/static/" in fault] == []  # the viewers' own are not ours


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A user whose store holds the finished JAX run "jax", with two profiles. Tests only read it."""
    with User(tmp_path_factory.mktemp("trained")) as user:
        # The attempt's id needs escaping, wherever it becomes a folder.
        user.run(
            ["python", TRAIN], "--run-id", "jax", "--attempt", "First one!", "--profile", "20-22, 100-110"
        )
        yield user
