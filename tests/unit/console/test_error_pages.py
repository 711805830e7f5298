"""The pages for a wrong URL and for a store that cannot be read."""

import pytest

from tests.support.console_readers import console, text


@pytest.mark.parametrize(
    ("address", "status"),
    [("/runs/r?try=one", 400), ("/runs/r?try=-1", 400), ("/nothing", 404), ("/viewers/other/r/", 404)],
)
def test_a_wrong_address_gets_a_page_that_says_so(address, status):
    with console() as client:
        answer = client.get(address)
    assert answer.status_code == status and "All runs" in text(answer)


def test_an_unreadable_store_is_reported_on_every_link(user):
    user.store.write_text("a file, not a folder")
    with console() as client:
        for address in ("/", "/runs/r", "/runs/r/tensorboard", "/runs/r/profiles", "/viewers/tensorboard/r/"):
            answer = client.get(address)
            assert answer.status_code == 502
            assert f"The store cannot be read Cannot list the store {user.store}" in text(answer)
