"""Classifies the samples of one note from the probe. ``mldiag.probe.sampling`` describes the notes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mldiag.analysis.samples import libraries
from mldiag.analysis.samples.classifier import Classifier
from mldiag.analysis.samples.libraries import Call, package_of
from mldiag.analysis.samples.shown_frames import shown_frames
from mldiag.analysis.samples.source import line_before
from mldiag.analysis.samples.spans import SharedLoop, count_first_run_as_compiling
from mldiag.analysis.samples.values import Classified
from mldiag.model import step_parts as parts
from mldiag.probe.sampling.training import Sample

_WARM_UP_STEPS = 1  # after the first, which is not sampled
_STEPS_FOR_COMPILING = 5  # a first step compiles, and so may a few more, as the types of the state settle
_HELD_UP_BY_THREADS = (*parts.MODEL_PARTS, parts.PYTHON, parts.FRAMEWORK)


@dataclass
class Window:
    """The samples of a second or a few."""

    spans: list[tuple[int, list[Classified]]] = field(default_factory=list)  # each with its count of steps
    workers: list[Classified] = field(default_factory=list)

    def per_step(self) -> dict[str, float]:
        steps, found = sum(count for count, _ in self.spans), dict[str, float]()
        for sample in itertools.chain.from_iterable(samples for _, samples in self.spans):
            found[sample.part] = found.get(sample.part, 0.0) + sample.seconds / steps
        return found


class WindowReader:
    """Reads the notes of one rank in one experiment."""

    def __init__(self) -> None:
        self._classifier, self._shared_loop = Classifier(), SharedLoop()
        self._steps = 0
        self._callees: dict[Call, list[Call]] = {}  # in the last sample of each of the user's lines
        self._loader_threads: set[tuple[str, str]] = set()  # by the first of the user's functions in each

    def read(self, note: dict[str, Any]) -> Window:
        table = [Call(*fields) for fields in note["frames"]]

        def calls(positions: list[int]) -> list[Call]:
            return [table[position] for position in positions]

        if note["kind"] == "worker_samples":
            return Window(workers=[self._of_worker(calls(stack), *rest) for stack, *rest in note["samples"]])
        spans = [(steps, [Sample(*fields) for fields in samples]) for steps, samples in note["spans"]]
        stacks = (calls(sample.stack) for _, samples in spans for sample in samples)
        self._classifier.is_distributed = note["world"] != 1
        self._classifier.learn(calls(note["loop"]), calls(note["jitted"]), stacks)
        for steps, samples in spans:
            self._shared_loop.learn(steps, sum(each.seconds for each in samples))
        window = Window()
        for steps, samples in spans:
            others = [list(map(calls, each.others)) for each in samples]
            found = [
                self._classify(
                    self._true_stack(calls(each.stack), each), of_others, each, bool(note["device"])
                )
                for each, of_others in zip(samples, others, strict=True)
            ]
            if note["framework"] == "tensorflow":
                count_first_run_as_compiling(found)
            elif note["framework"] == "torch":
                script = self._classifier.script
                in_loop = [not script.is_between_epochs(calls(each.stack)) for each in samples]
                self._shared_loop.mark_evaluation(found, in_loop)
            if self._is_measured(steps, {each.host_part for each in found}):
                window.spans.append((steps, found))
                for sample, of_others in zip(found, others, strict=False):
                    if sample.part == parts.INPUT:
                        window.workers += [self._of_worker(each, sample.seconds) for each in of_others]
        return window

    def _true_stack(self, stack: list[Call], sample: Sample) -> list[Call]:
        """Moves a late sample back to the statement before, and into what that was last seen to call."""
        if sample.is_late and len(stack) > 1 and (line := line_before(stack[-2])):
            caller = stack[-2]._replace(line=line)
            return [*stack[:-2], caller, *self._callees.get(caller, ())]
        for at, call in enumerate(stack):
            if self._classifier.script.is_users(call):
                self._callees[call] = stack[at + 1 :]
        return stack

    def _is_measured(self, steps: int, host_parts: set[str]) -> bool:
        before, self._steps = self._steps, self._steps + steps
        is_warming_up = before < (_STEPS_FOR_COMPILING if parts.COMPILE in host_parts else _WARM_UP_STEPS)
        return not is_warming_up and libraries.PROFILING not in host_parts

    def _classify(
        self, stack: Sequence[Call], others: list[list[Call]], sample: Sample, has_accelerator: bool
    ) -> Classified:
        classifier, is_busy = self._classifier, bool(sample.device)
        part = host_part = classifier.part_of(stack, sample.state, sample.phase, is_busy)
        own_threads = [each for each in others if any(map(classifier.script.is_users, each))]
        if part == parts.INPUT:
            self._loader_threads.update(map(self._first_own_scope, own_threads))
        elif own_threads and part in _HELD_UP_BY_THREADS and not classifier.sleeps(stack):
            is_of_graph = part == parts.COMPUTE and package_of(stack[-1].file) == "tensorflow"
            if is_of_graph or sample.state == "blocked":
                is_loader = any(self._is_loader(each) for each in own_threads)
                part = host_part = parts.INPUT if is_loader else parts.PYTHON
                stack = stack if is_loader else own_threads[0]
        is_hidden = False
        # An evaluation's work is on the device too, but first it waits for the steps that are queued there.
        if sample.device and (part != parts.EVALUATION or sample.has_queued_steps):
            is_known = sample.device != parts.COMPUTE or host_part not in parts.MODEL_PARTS
            part = sample.device if is_known else host_part
            if host_part in (parts.PYTHON, parts.FRAMEWORK) and classifier.waits_for_device(stack):
                host_part = parts.COMPUTE
            is_hidden = host_part not in (*parts.MODEL_PARTS, parts.EVALUATION)
        elif has_accelerator and sample.device is not None:
            part = classifier.reason_for_idle_device(stack, part)
        is_asleep = None if sample.state is None else sample.state == "asleep"
        is_idle = not is_busy if has_accelerator and sample.device is not None else None
        loader = (sample.loader[0], sample.loader[1], sample.loader[2]) if sample.loader else None
        frames, blamed = shown_frames(classifier.script, stack, host_part if is_hidden else part)
        return Classified(
            frames, blamed, sample.seconds, part, host_part, is_hidden, is_asleep, is_idle, loader
        )

    def _first_own_scope(self, stack: Sequence[Call]) -> tuple[str, str]:
        return next(filter(self._classifier.script.is_users, stack)).scope

    def _is_loader(self, stack: Sequence[Call]) -> bool:
        """Whether a thread prepares batches: a dataset calls it, or the loop has waited for it before."""
        return (
            package_of(stack[0].file) == "tensorflow" or self._first_own_scope(stack) in self._loader_threads
        )

    def _of_worker(self, stack: Sequence[Call], seconds: float, is_asleep: bool | None = None) -> Classified:
        # A forked worker's stack begins with that of the training loop.
        stack = stack[next((at for at, call in enumerate(stack) if call.function == "_worker_loop"), 0) :]
        frames, blamed = shown_frames(self._classifier.script, stack, parts.INPUT)
        return Classified(frames, blamed, seconds, parts.INPUT, parts.INPUT, is_asleep=is_asleep)
