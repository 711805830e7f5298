import pytest

from tests.support.scenarios import offline_environment


@pytest.fixture(autouse=True)
def offline(user):
    user.env |= offline_environment(user.folder)
