"""The publisher, with a destination that writes files."""

import dataclasses
import inspect

import pytest

from mldiag.model.destinations import DESTINATIONS
from mldiag.model.errors import SettingError
from mldiag.publish.publisher import Publisher, check_publishing
from mldiag.settings import load_settings
from tests.support.docs import PAGES, samples
from tests.support.stored import Writer
from tests.unit.publish.csv_destination import CsvFolder


@pytest.fixture
def settings(user, monkeypatch):
    monkeypatch.chdir(user.folder)
    monkeypatch.setitem(DESTINATIONS, "csv", f"{CsvFolder.__module__}:CsvFolder")
    return dataclasses.replace(load_settings(), publish_to="csv")


def rows(user):
    return sorted(row for file in user.folder.glob("published/r/*.csv") for row in file.read_text().split())


@pytest.mark.parametrize("name", list(DESTINATIONS))
def test_each_registered_destination_is_a_valid_setting_and_loads(name):
    (destination,) = Publisher(load_settings({"publish_to": name})).destinations
    assert destination.title


def test_a_missing_setting_is_named():
    with pytest.raises(SettingError, match="ml_diagnostics, which needs the setting google_location"):
        check_publishing(load_settings({"publish_to": "cloud_logging,ml_diagnostics"}))


def test_each_point_of_a_live_run_is_sent_once(user, settings):
    check_publishing(settings)
    writer, publisher = Writer(user.store, "r").record([0], {"loss": [2]}), Publisher(settings)
    assert (publisher.publish_run(user.latest()), rows(user)) == ([], ["loss,0,2.0"])
    writer.record([1], {"loss": [1]}).end()
    assert (publisher.publish_run(user.latest()), rows(user)) == ([], ["loss,0,2.0", "loss,1,1.0"])


@pytest.mark.parametrize(
    ("is_refusal", "says", "later"),
    [(False, "CSV folder is not up to date", ["loss,0,2.0"]), (True, "CSV folder has refused", [])],
)
def test_a_failed_batch_is_sent_again_unless_it_was_refused(user, settings, is_refusal, says, later):
    Writer(user.store, "r").record([0], {"loss": [2]})
    publisher = Publisher(settings)
    publisher.destinations[0].is_refusal = lambda error: is_refusal
    (user.folder / "published").touch()
    (problem,) = publisher.publish_run(user.latest())
    (user.folder / "published").unlink()
    assert (problem.startswith(says), publisher.publish_run(user.latest()), rows(user)) == (True, [], later)


def test_the_development_guide_shows_this_destination():
    (example,) = [text for page, text in samples("python", PAGES) if page == "add-a-destination.md"]
    assert inspect.getsource(CsvFolder) in example
