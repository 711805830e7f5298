"""Tells the agent what this process was doing when it hung, or waited for other ranks.

The training loop takes no part. The probe's thread answers, and ``dumps`` does if that thread cannot run.
"""

from __future__ import annotations

import contextlib
import os
import threading
from time import monotonic
from typing import Any

from mldiag.model.spool_files import ANSWER_SUFFIX, QUESTION_FILE, STACKS_FOLDER, TRAINER_SUFFIX
from mldiag.model.stacks import waits_for_others
from mldiag.probe.capture.capture_context import CaptureContext
from mldiag.probe.process import current_rank_info
from mldiag.probe.recording.loop_position import has_left_loops
from mldiag.probe.recording.spool import write_json
from mldiag.probe.stacks.dumps import StackDumps
from mldiag.probe.stacks.thread_stacks import current_frames, describe_stacks, job_threads

_SAMPLES_PER_REPORT = 25


class StackReporter:
    """Answers the agent's requests for stacks. The probe's thread calls ``poll`` several times a second."""

    def __init__(self, context: CaptureContext, dumps: StackDumps | None, old_question: str | None) -> None:
        self._context, self._dumps = context, dumps
        self._folder = context.path(STACKS_FOLDER)
        self._request = self._read_request() if old_question is None else old_question
        self._announced_rank: int | None = None
        self._samples = self._waits = 0
        self._sampled_at = 0.0

    def poll(self) -> None:
        with contextlib.suppress(OSError):
            if self._context.makes_steps:
                place = current_rank_info()
                if place.rank != self._announced_rank:
                    self._announce(place.rank, place.world)
                if place.world != 1:
                    self._count_waiting()
            question = self._read_request()
            if question != self._request:
                self._request = question
                self._answer(question)

    def _read_request(self) -> str:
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
        return self._context.training_thread or threading.main_thread().ident

    def _count_waiting(self) -> None:
        """Samples how often this rank waits. All ranks have one step time, but the slow one never waits."""
        if monotonic() - self._sampled_at < 0.1:
            return
        frame = current_frames().get(self._trainer() or 0)
        if frame is None:
            return
        self._sampled_at = monotonic()
        self._samples += 1
        self._waits += waits_for_others(frame.f_code.co_filename, frame.f_code.co_name)
        if self._samples >= _SAMPLES_PER_REPORT:
            self._context.note({"kind": "waiting", "share": self._waits / self._samples})
            self._samples = self._waits = 0

    def _answer(self, question: str) -> None:
        clock, trainer = self._context.clock, self._trainer()
        calls = next((thread.calls for thread in job_threads() if thread.ident == trainer), [])
        finished = self._context.makes_steps and has_left_loops(clock.stack, calls)
        answer = {
            "question": question,
            "rank": current_rank_info().rank,
            "trains": self._context.makes_steps,
            "finished": finished,
            "occupied": finished or clock.left_loop or clock.in_other_phase,
            "calls": [(code.co_filename, line, code.co_name) for code, line in calls],
            "text": describe_stacks(f"rank {current_rank_info().rank}"),
        }
        self._write(ANSWER_SUFFIX, answer)

    def _write(self, suffix: str, content: dict[str, Any]) -> None:
        write_json(os.path.join(self._folder, f"{os.getpid()}{suffix}"), content)
