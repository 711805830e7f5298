import pytest
from hypothesis import given
from hypothesis import strategies as st

from mldiag import ScheduleError
from mldiag.model.schedule_text import parse_ranks, parse_schedule


def windows(text, until=3000):
    schedule, step, found = parse_schedule(text), 0, []
    while (window := schedule.next_window(step)) and window.first <= until:
        found.append((window.first, window.last))
        step = window.last + 1
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("100", [(100, 100)]),
        (100, [(100, 100)]),
        ("100-110", [(100, 110)]),
        ("100+5", [(100, 104)]),
        ("every 1000 for 5", [(1000, 1004), (2000, 2004), (3000, 3004)]),
        ("0-2, 50", [(0, 2), (50, 50)]),
        (["0-2", 50], [(0, 2), (50, 50)]),
        ("105-120,100-110", [(100, 120)]),
        ("1-2, 3-4", [(1, 2), (3, 4)]),
        ("995-1001, every 1000 for 5", [(995, 1004), (2000, 2004), (3000, 3004)]),
        (" Steps 100 \u2013 110 ,\n", [(100, 110)]),
        ("EVERY 2_000 steps FOR 1 step", [(2000, 2000)]),
        ("after 100 steps for 5, after step 200 for 1", [(100, 104), (201, 201)]),
        ("off", []),
        ("Off", []),
        (False, []),
    ],
)
def test_a_schedule_gives_its_windows(text, expected):
    assert windows(text) == expected


@pytest.mark.parametrize(
    ("text", "mistake", "says"),
    [
        ("110-100", "100", "did you mean 100-110"),
        ("100-", "", "the last step"),
        ("100-abc", "abc", "the last step"),
        ("100+0", "0", "at least 1"),
        ("-5", "-", "a step number"),
        ("100 110", "110", "a comma"),
        ("1.5", ".", "a comma"),
        ("1,000", "000", "without them"),
        ("every 0 for 5", "0", "at least 1"),
        ("every 1000", "", "'for'"),
        ("evry 10 for 5", "evry", "a step number"),
        ("every 5 for 10", "10", "never pause"),
        ("100, off", "off", "stand alone"),
        ("every 1m for 5", "m", "minutes or a million"),
        ("after 10min for 2M", "M", "2min"),
        ("after 10 for 5", "10", "10s, 10min or 10 steps"),
        ("after 10min", "", "'for'"),
        ("10min", "min", "'after' or 'every'"),
        ("every 10s for 10s", "10", "never pause"),
        ("after 1s for 0s", "0", "from 1ms"),
        ("after 1s for 2h", "2", "1h at most"),
        ("every 1,000 for 5", ",", "without them"),
        ("on slowdwn for 5", "slowdwn", "'slowdown'"),
        ("on slowdown for 5, on slowdown for 2s", "slowdown", "one rule"),
        ("9" * 30, "9" * 30, "too large"),
    ],
)
def test_a_wrong_schedule_points_at_the_mistake(text, mistake, says):
    with pytest.raises(ScheduleError) as raised:
        parse_schedule(text)
    headline, shown, pointer, _ = str(raised.value).split("\n")
    assert says in headline
    assert shown[pointer.index("^") : len(pointer)] == mistake


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("after 10min for 20s", "20s after 10min"),
        ("After 1.5 Hours  FOR 500 ms", "500ms after 90min"),
        ("every 1h for 5", "5 steps every 1h"),
        ("every hour for 1 step", "1 step every 1h"),
        ("every 1000 for 2.5s", "2500ms from step 1000, 2000, …"),
        ("on slowdown for 5", "5 steps on a slowdown"),
        ("On\u00a0Slow\u2013Down for 3 sec", "3s on a slowdown"),
        ("on-slowdown for 5 steps", "5 steps on a slowdown"),
    ],
)
def test_times_and_slowdowns_read_as_people_type_them(text, meaning):
    assert [str(rule) for rule in parse_schedule(text).rules] == [meaning]


def test_captures_by_the_clock_that_overlap_merge():
    schedule = parse_schedule("after 50s for 20s, every 1min for 30s, after 5s for 3")
    found, clock_capture = [], schedule.next_clock_capture()
    for _ in range(4):
        found.append((clock_capture.session_id, str(clock_capture.length)))
        clock_capture = schedule.clock_capture_after(clock_capture)
    assert found == [
        ("after-5s", "3 steps"),
        ("after-50s", "40s"),
        ("after-2min", "30s"),
        ("after-3min", "30s"),
    ]
    assert [promised.at for promised in schedule.promised_clock_captures()] == [5, 50]


rules = st.one_of(
    st.tuples(st.integers(0, 200), st.integers(1, 30)).map(lambda r: (f"{r[0]}+{r[1]}", range(r[0], sum(r)))),
    st.tuples(st.integers(20, 90), st.integers(1, 6)).map(
        lambda r: (f"every {r[0]} for {r[1]}", [s for s in range(r[0], 600) if s % r[0] < r[1]])
    ),
)


@given(st.lists(rules, min_size=1, max_size=4))
def test_windows_hold_each_step_of_the_rules_once(chosen):
    found = windows(", ".join(text for text, _ in chosen), until=400)
    held = [step for first, last in found for step in range(first, last + 1) if step <= 400]
    assert held == sorted({step for _, steps in chosen for step in steps if step <= 400})


WORDS = [
    "every ",
    "after ",
    "on ",
    "slowdown ",
    "for ",
    "step ",
    "min",
    "m",
    "s",
    *"0159_.-+, \u0663\u00b2\n",
]


@given(st.lists(st.sampled_from(WORDS), max_size=10).map("".join))
def test_any_text_is_a_schedule_or_a_schedule_error(text):
    try:
        assert all(window.first <= window.last for window in parse_schedule(text).promised())
    except ScheduleError as error:
        assert "^" in str(error)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0, [0]), ("ALL", [0, 1, 2, 3]), ("0,2-3", [0, 2, 3]), ([1, 3], [1, 3]), ("[0, 1]", [0, 1])],
)
def test_ranks_are_chosen(value, expected):
    assert [rank for rank in range(4) if rank in parse_ranks(value)] == expected


@pytest.mark.parametrize("value", ["", "first", "-1", [], "0 1"])
def test_wrong_ranks_are_refused(value):
    with pytest.raises(ScheduleError, match="choice of ranks"):
        parse_ranks(value)


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (
            [
                *(
                    f"100-110{between}200-210"
                    for between in ("; ", ";", " ", "\t", "\r\n", " and ", ", and ")
                ),
                "100-110; 200-210;",
                "['100-110', '200-210']",
                '["100-110","200+11"]',
                "\u201c100\u2013110, 200\u2013210\u201d",
                "\uff11\uff10\uff10\uff0d\uff11\uff11\uff10\uff0c200-210",
                "\ufeff100 to 110 & from step 200 through step 210\n",
                "100..110, 200...210",
            ],
            [(100, 110), (200, 210)],
        ),
        (["[7, 8]", "(7, 8)", "{7,8}", " [ 7; 8, ] ", "7\n8", "[7.0, 8.0]", [7.0, "8"]], [(7, 7), (8, 8)]),
        (["1.5k", "15e2", "1.5E+03", "at step 1500", "'1500", 1500.0], [(1500, 1500)]),
        (["every 2k for 5", "every 2000\nfor 5"], [(2000, 2004)]),
        (["[]", "None", "false", '"off"', "''"], []),
    ],
)
def test_spellings_that_can_mean_only_one_thing_are_read(spellings, expected):
    assert [windows(text) for text in spellings] == [expected] * len(spellings)


@pytest.mark.parametrize(
    "text", ["100:110", "1.000", "1 000", "100-110 200", "[[1, 2], [3, 4]]", "[7, 8)", "from 100", "1.2345k"]
)
def test_spellings_that_could_mean_two_things_are_refused(text):
    with pytest.raises(ScheduleError):
        parse_schedule(text)


@pytest.mark.parametrize("text", ["0;1", "[0, 1]", "['0', '1']", "0 and 1", "ranks 0 to 1"])
def test_ranks_are_spelled_as_schedules_are(text):
    assert [rank in parse_ranks(text) for rank in range(3)] == [True, True, False]


@pytest.mark.parametrize(
    "text", ["auto", " AUTO ", ["auto", "auto"], "5-6 auto", "auto and on slowdown for 5"]
)
def test_auto_stands_alone_or_beside_other_rules(text):
    described = [str(rule) for rule in parse_schedule(text).rules]
    assert parse_schedule(text).has_auto and described.count("a few steady steps after warm-up") == 1


def test_auto_takes_no_length():
    with pytest.raises(ScheduleError, match="auto chooses its own length"):
        parse_schedule("auto for 5")
