"""Tells the agent what this process was doing when it hung, or waited for other ranks.

The training loop takes no part: the probe's own thread answers, and ``dumps`` where that cannot run.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
from time import monotonic
from typing import Any, Callable

from mldiag.model.stacks import (
    ANSWER_SUFFIX,
    QUESTION_FILE,
    STACKS_FOLDER,
    TRAINER_SUFFIX,
    waits_for_others,
)
from mldiag.probe.capture.capture_context import CaptureContext
from mldiag.probe.capture.speed import is_training_phase
from mldiag.probe.ranks import current_place
from mldiag.probe.recording.loop_position import has_left_loops
from mldiag.probe.stacks.dumps import Dumps
from mldiag.probe.stacks.thread_stacks import current_frames, describe_stacks, job_threads

_LOOKS_PER_SHARE = 25


class StackReporter:
    """``look`` is called on the probe's thread, several times a second."""

    def __init__(
        self, desk: CaptureContext, note: Callable[[dict[str, Any]], None], dumps: Dumps | None
    ) -> None:
        self._desk, self._note, self._dumps = desk, note, dumps
        self._folder = desk.path(STACKS_FOLDER)
        self._question = self._read_question()
        self._announced_rank: int | None = None
        self._looks = self._waits = 0
        self._looked_at = 0.0

    def look(self) -> None:
        with contextlib.suppress(OSError):
            if self._desk.makes_steps:
                place = current_place()
                if place.rank != self._announced_rank:
                    self._announce(place.rank, place.world)
                if place.world != 1:
                    self._count_waiting()
            question = self._read_question()
            if question != self._question:
                self._question = question
                self._answer(question)

    def _read_question(self) -> str:
        try:
            return os.readlink(os.path.join(self._folder, QUESTION_FILE))  # one system call
        except OSError:
            return ""

    def _announce(self, rank: int, world: int | None) -> None:
        self._announced_rank, dumps = rank, self._dumps
        facts = {"rank": rank, "world": world, "ident": self._trainer(), "thread": None, "dump": None}
        if dumps and dumps.listen_on_this_thread():
            facts.update(thread=threading.get_native_id(), dump=dumps.descriptor)
        self._write(TRAINER_SUFFIX, facts)

    def _trainer(self) -> int | None:
        return self._desk.training_thread or threading.main_thread().ident

    def _count_waiting(self) -> None:
        """Ranks that train in step all have the same step time. The slow one is the one that never waits."""
        if monotonic() - self._looked_at < 0.1:
            return
        frame = current_frames().get(self._trainer() or 0)
        if frame is None:
            return
        self._looked_at = monotonic()
        self._looks += 1
        self._waits += waits_for_others(frame.f_code.co_filename, frame.f_code.co_name)
        if self._looks >= _LOOKS_PER_SHARE:
            self._note({"kind": "waiting", "share": self._waits / self._looks})
            self._looks = self._waits = 0

    def _answer(self, question: str) -> None:
        clock, trainer = self._desk.clock, self._trainer()
        calls = next((thread.calls for thread in job_threads() if thread.ident == trainer), [])
        finished = self._desk.makes_steps and has_left_loops(clock.place, calls)
        answer = {
            "question": question,
            "rank": current_place().rank,
            "trains": self._desk.makes_steps,
            "finished": finished,
            "occupied": finished or clock.left_loop or not all(map(is_training_phase, clock.phases)),
            "calls": [(code.co_filename, line, code.co_name) for code, line in calls],
            "text": describe_stacks(f"rank {current_place().rank}"),
        }
        self._write(ANSWER_SUFFIX, answer)

    def _write(self, suffix: str, content: dict[str, Any]) -> None:
        path = os.path.join(self._folder, f"{os.getpid()}{suffix}")
        draft = f"{path}.{threading.get_ident()}.draft"  # trials in threads each answer
        with open(draft, "w") as file:
            json.dump(content, file)
        os.rename(draft, path)
