"""Runs a module's tests at the same time, for tests that spend nearly all of their time waiting.

Decorate each with ``overlapped``, and import the fixture ``overlapping_tests`` into the module. Such a test
gets a ``user`` of its own and its parameters, but no other fixture.
"""

import functools
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.user import User


def overlapped(body):
    @functools.wraps(body)
    def test(request, overlapping_tests, **_):
        overlapping_tests[request.node].result()

    _user, *parameters = inspect.signature(body).parameters.values()
    request, fixture, _ = inspect.signature(test, follow_wrapped=False).parameters.values()
    test.__signature__, test.body = inspect.Signature([request, fixture, *parameters]), body
    return pytest.mark.xdist_group(body.__module__)(test)


@pytest.fixture(scope="module")
def overlapping_tests(request, tmp_path_factory):
    """Starts all of the module's selected ``overlapped`` tests, and maps each to its future."""

    def run(item, user):
        with user:
            item.function.body(user, **(item.callspec.params if hasattr(item, "callspec") else {}))

    items = [i for i in request.session.items if i.module is request.module and hasattr(i.function, "body")]
    with ThreadPoolExecutor(len(items)) as pool:
        yield {item: pool.submit(run, item, User(tmp_path_factory.mktemp("user"))) for item in items}
