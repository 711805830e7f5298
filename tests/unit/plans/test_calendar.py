"""Days, weeks and cron windows, across time zones and clock changes."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pendulum
import pytest
from croniter import croniter
from hypothesis import given
from hypothesis import strategies as st

from mldiag import Plan, Rule, SettingError
from mldiag.plans.calendars import parse_runs
from mldiag.plans.patterns import PipelineTask
from mldiag.plans.plan import plan_for
from mldiag.plans.runs import FirstOf


def at(text):
    return pendulum.parse(text).timestamp()


@pytest.fixture(params=["pendulum", "carried"])
def zone(request):
    def zone(name):
        share = plan_for(Plan([Rule(profile=1, runs="first of day")], timezone=name), PipelineTask("t"))
        return (share if request.param == "pendulum" else share.self_contained()).zone

    return zone


@pytest.mark.parametrize(
    ("name", "day", "begins", "hours"),
    [
        ("Europe/Berlin", "2026-03-29", "2026-03-28T23:00Z", 23),
        ("Europe/Berlin", "2026-10-25", "2026-10-24T22:00Z", 25),
        ("Europe/Berlin", "2050-10-30", "2050-10-29T22:00Z", 25),
        ("America/Santiago", "2024-09-08", "2024-09-08T04:00Z", 23),  # it has no midnight
        ("America/Santiago", "2024-04-06", "2024-04-06T03:00Z", 25),  # its last hour comes twice
        ("America/Havana", "2024-11-03", "2024-11-03T04:00Z", 25),  # its midnight comes twice
        ("Australia/Lord_Howe", "2024-10-06", "2024-10-05T13:30Z", 23.5),
        ("Asia/Kathmandu", "2026-01-01", "2025-12-31T18:15Z", 24),
        ("Pacific/Apia", "2011-12-31", "2011-12-30T10:00Z", 24),  # the day before was left out
    ],
)
def test_a_day_is_the_zones_own_to_the_second(zone, name, day, begins, hours):
    start, end, local = at(begins), at(begins) + hours * 3600, zone(name)
    inside = {FirstOf("day").period(moment, local) for moment in (*range(int(start), int(end), 600), end - 1)}
    assert inside == {day}
    assert FirstOf("day").period(start - 1, local) < day < FirstOf("day").period(end, local)


def test_a_week_begins_on_the_zones_monday_and_goes_on_through_new_year(zone):
    moments = ["2026-12-27T14:59Z", "2026-12-27T15:00Z", "2027-01-03T14:59Z", "2027-01-03T15:00Z"]
    weeks = [FirstOf("week").period(at(moment), zone("Asia/Tokyo")) for moment in moments]
    assert weeks == ["2026-w52", "2026-w53", "2026-w53", "2027-w01"]


@pytest.mark.parametrize(
    ("name", "window", "opens", "minutes"),
    [
        ("Europe/Berlin", "* 2 * * *", "2026-03-28T01:00Z", 60),
        ("Europe/Berlin", "* 2 * * *", "2026-03-29T01:00Z", 60),  # skipped, so the hour after stands in
        ("Europe/Berlin", "30 2 * * *", "2026-03-29T01:30Z", 1),
        ("Europe/Berlin", "* 3 * * *", "2026-03-29T01:00Z", 60),
        ("Europe/Berlin", "* 1 * * *", "2026-03-29T00:00Z", 60),
        ("Europe/Berlin", "* 2 * * *", "2026-03-30T00:00Z", 60),
        ("Europe/Berlin", "* 2 * * *", "2026-10-25T00:00Z", 120),  # it comes twice
        ("America/Santiago", "* 0 * * sun", "2024-09-08T04:00Z", 60),
        ("Asia/Tokyo", "* 0-1 * * Monday", "2026-12-27T15:00Z", 120),
        ("UTC", "2,* 0 * * *", "2026-01-01T00:00Z", 60),
        ("UTC", "* 0,23 * * sun-0", "2026-01-04T00:00Z", 60),
        ("UTC", "* 0,23 * jan-1 *", "2026-01-01T00:00Z", 60),
        ("UTC", "Cron: *  02 \u2013 2 * * *", "2026-01-01T02:00Z", 60),
    ],
)
def test_a_cron_window_is_open_for_just_these_minutes(zone, name, window, opens, minutes):
    runs, local = parse_runs(window), zone(name)
    assert [m for m in range(-600, 600) if runs.contains(at(opens) + 60 * m + 59, local)] == list(
        range(minutes)
    )


@given(
    st.sampled_from(["*", "*/2", "5-50"]),
    st.sampled_from(["*", "22-3", "0,6-18"]),
    st.sampled_from(["*", "1-15", "*/2", "1-31"]),
    st.sampled_from(["*", "nov-jun", "*/2"]),
    st.sampled_from(["*", "?", "mon-fri", "7", "5-7", "0-7"]),
    st.datetimes(datetime(2024, 1, 1), datetime(2030, 1, 1)),
)
def test_windows_agree_with_croniter(minute, hour, day, month, weekday, time):
    text, moment = f"{minute} {hour} {day} {month} {weekday}", pendulum.instance(time).timestamp()
    assert parse_runs(text).contains(moment, pendulum.UTC) == croniter.match(text, time)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ("frist of day", "Did you mean first of day?"),
        ("@weekly", "Did you mean first of week?"),
        ("-", "is not known"),
        (5, "Write always, first of day"),
        ("* 2 * *", "has 4"),
        ("0 * 2 * * *", "has 6"),
        ("* 25 * * *", "out of range"),
        ("* * L * *", "not 'l'"),
        ("* * * * mon#2", "not '#'"),
        ("* * 31 feb *", "never opens"),
    ],
)
def test_wrong_runs_are_explained(runs, message):
    with pytest.raises(SettingError, match=f"runs: .*{message}"):
        Rule(profile=1, runs=runs)


def test_a_zone_is_a_name_in_any_case_or_an_object():
    ways = ["america/new york", ZoneInfo("America/New_York"), pendulum.timezone("America/New_York")]
    assert {Plan([Rule(profile=1)], timezone=way).timezone for way in ways} == {"America/New_York"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Berlin", "Did you mean Europe/Berlin?"),
        ("Europe/Berln", "Did you mean Europe/Berlin?"),
        ("UTC+2", "would not follow clock changes"),
        ("../zones", "no time zone"),
    ],
)
def test_a_wrong_zone_is_explained(name, message):
    with pytest.raises(SettingError, match=message):
        Plan([Rule(profile=1)], timezone=name)
