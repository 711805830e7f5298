import math
from array import array

import pytest

from benchmarks.alerts import simulate
from mldiag.analysis.diagnosis.measurements import SystemSample
from mldiag.analysis.health.hangs import Stack, behind, is_pause_explained
from mldiag.analysis.health.losses import Losses
from mldiag.analysis.health.pace import SpeedMonitor, StallTimer
from mldiag.analysis.health.stragglers import Stragglers
from mldiag.analysis.health.trends import DISK, MEMORY, exhaustion_forecast
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import RankSpeed

COLLECTIVE = ("/site-packages/torch/distributed/distributed_c10d.py", 1, "all_reduce")


def stack(rank, *functions, call=None):
    return Stack(
        rank, rank, True, [*(("/app/t.py", 1, name) for name in functions), *filter(None, [call])], ""
    )


def test_the_hang_limit_follows_the_runs_own_step_time():
    silence = StallTimer(60, 0)
    silence.record_progress([1, 2], 2)
    assert silence.limit() == 1800  # it may still be compiling
    silence.record_progress([3, 4, 5], 5)
    assert (silence.limit(), silence.limit(slow_work=True)) == (60, 1800)
    silence.mark_explained(1000)
    silence.record_progress([1005], 1005)
    assert silence.limit() == 60
    silence.record_progress([1055], 1055)
    assert silence.limit() == 200


@pytest.mark.parametrize(
    ("looks", "excused"),
    [
        ([["main", "run_evaluation"]], True),
        ([["main", "save_checkpoint"]], True),
        ([["main", "backend_compile_and_load"]], True),
        ([["main", "decode"], ["main", "resize"]], True),
        ([["train_and_evaluate", "next_batch"]] * 3, False),
    ],
)
def test_known_work_and_a_changing_stack_are_not_a_hang(looks, excused):
    assert is_pause_explained([[stack(0, *functions)] for functions in looks]) == excused


def test_the_rank_that_blocks_the_others_is_found():
    waiting = [stack(0, call=COLLECTIVE), stack(1, call=COLLECTIVE)]
    assert behind({0: 9, 1: 9, 2: 9}, [*waiting, stack(2, "read")]) == 2
    assert behind({0: 9, 1: 9, 2: 9, 3: 8}, waiting) == 3  # on another host
    assert behind({0: 9, 1: 9}, waiting) is None
    assert behind({0: 9, 1: 9}, [stack(0, "read"), stack(1, "read")]) is None


@pytest.mark.parametrize(
    ("slow", "factor", "profiled", "alerts"),
    [
        (range(600, 1200), 1.2, False, 1),
        (range(600, 1200), 1.1, False, 0),
        (range(600, 620), 3, False, 0),
        (range(600, 1200), 2, True, 0),
    ],
)
def test_a_slowdown_is_lasting_and_over_the_threshold(slow, factor, profiled, alerts):
    speed = SpeedMonitor(1.15)
    found = [
        speed.add([n], [0.1 * (factor if n in slow else 1)], lambda n: profiled and n in slow)
        for n in range(1200)
    ]
    assert [round(each.current / each.usual, 2) for each in found if each] == [factor] * alerts


def test_coming_back_from_a_quicker_loop_is_not_a_slowdown():
    speed, paces = SpeedMonitor(1.15), [0.01] * 1500 + [0.005] * 3000 + [0.01] * 2000
    assert not any(speed.add([n], [pace], lambda _: False) for n, pace in enumerate(paces))


@pytest.mark.parametrize(("odd", "named"), [((1.5, 0.4), [2]), ((1.0, 0.02), [2]), ((1.1, 0.3), [])])
def test_a_straggler_is_slower_or_never_waits_and_is_named_once(odd, named):
    stragglers = Stragglers()
    looks = [[RankSpeed(0, n, 1.0, 0.4), RankSpeed(1, n, 1.0, 0.4), RankSpeed(2, n, *odd)] for n in range(9)]
    assert [found[0] for paces in looks if (found := stragglers.check(paces))] == named


@pytest.mark.parametrize(
    ("use", "criteria", "seconds_left"),
    [
        (lambda at: 50 + at / 20, MEMORY, 400),
        (lambda at: 50 + at / 1000, MEMORY, None),
        (lambda at: 90 - 40 * math.exp(-at / 200), MEMORY, None),
        (lambda at: 60 + at % 90 / 3, MEMORY, None),
        (lambda at: 40 + 5 * (at // 60), DISK, 120),
        (lambda at: 90 + 5 * (at > 500), DISK, None),
    ],
)
def test_only_continuing_growth_is_forecast_to_run_out(use, criteria, seconds_left):
    course = exhaustion_forecast([SystemSample(at, use(at), 100) for at in range(0, 601, 5)], 0, criteria)
    assert (course and course.seconds_left) == (seconds_left and pytest.approx(seconds_left, rel=0.3))


def test_a_loss_that_recovers_has_not_diverged():
    def add(name, *values):
        steps = range(len(values))
        return [
            e.kind
            for e in losses.add(
                Table("user", 0, array("q", steps), array("d", steps), {name: array("d", values)})
            )
        ]

    losses = Losses()
    assert add("best_loss", math.inf) + add("loss_scale", math.inf) + add("accuracy", math.nan) == []
    assert add("val_loss", math.inf, math.inf, math.inf) == []  # a placeholder
    assert (add("val_loss", 1, math.nan, math.nan, math.nan), losses.ongoing) == (["non_finite_loss"], None)
    assert (add("loss", 1, math.nan, 1), losses.diverged) == (["non_finite_loss", "finite_loss"], False)
    assert (add("loss", math.inf, math.nan), losses.diverged) == (["non_finite_loss"], False)
    assert (add("loss", math.nan), losses.diverged) == ([], True)


def test_simulated_runs_are_quiet_when_healthy_and_not_when_faulty():
    assert [simulate(seed, 1800) for seed in range(3)] == [set()] * 3
    assert [simulate(1, 1800, fault) for fault in ("hang", "straggler")] == [{"hang"}, {"straggler"}]
