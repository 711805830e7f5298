"""Hooks on a small library, and what they report to ``Detection``."""

import pytest

from mldiag.probe.hooks.library import LibraryPatcher
from mldiag.probe.recording.detection import StepSource


@pytest.fixture
def patcher():
    return LibraryPatcher("tiny")


@pytest.fixture
def trainer(patcher):
    class Trainer:
        def fit(self, numbers, resumed=False):
            self.begin(numbers[0], resumed)
            for number in numbers:
                self.train(number)
            return self.save()

        def begin(self, number, resumed): ...

        def train(self, number):
            assert number != 13

        def save(self):
            return "saved"

    def end_step(detection, _, number):
        detection.end_step(number)
        detection.record({"loss": number, "text": "ignored"}, number)

    patcher.around(Trainer, "fit", lambda detection, trainer: detection.enter_loop(trainer))
    patcher.before(Trainer, "begin", lambda detection, _, *start: detection.start_at(StepSource.LOOP, *start))
    patcher.before(Trainer, "train", lambda detection, _, number: detection.begin_step(number))
    patcher.after(Trainer, "train", end_step)
    patcher.phase(Trainer, "save", "checkpoint")
    return Trainer()


@pytest.mark.parametrize(
    ("code", "steps", "checkpoints"),
    [
        ("fit([0, 1, 2])", [0, 1, 2], [2]),
        ("fit([0, 1]); fit([0, 1])", [0, 1, 2, 3], [1, 3]),
        ("fit([50, 51], resumed=True)", [50, 51], [51]),
        ("try: fit([11, 12, 13])\nexcept AssertionError: fit([0])", [11, 12, 13], [13]),
    ],
    ids=["one loop", "a second loop continues", "resumed", "a step raises"],
)
def test_a_loop_gives_steps_logs_and_phases(record_run, trainer, code, steps, checkpoints):
    job = record_run(code, fit=trainer.fit)
    assert job.run.series("loss").steps == job.run.series("step_time").steps == steps
    assert (job.run.series("phase/checkpoint").steps, job.warnings) == (checkpoints, [])


def test_a_hook_that_raises_costs_one_warning_and_switches_the_others_off(record_run, patcher, trainer):
    patcher.before(type(trainer), "save", lambda *_: 1 / 0)
    job = record_run("assert fit([0, 1]) == fit([0, 1]) == 'saved'", fit=trainer.fit)
    (warning,) = job.warnings
    assert ("this version of tiny" in warning, job.run.series("loss").steps) == (True, [0, 1])


def test_hooks_do_nothing_outside_a_run(trainer):
    assert trainer.fit([0]) == "saved"
