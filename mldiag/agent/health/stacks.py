"""Gets stacks from the job's processes. ``mldiag.probe.stacks.stack_reporter`` is the other side."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mldiag.agent.system.host import is_alive
from mldiag.analysis.health.hangs import Stack
from mldiag.model.spool_files import ANSWER_SUFFIX, DUMP_SUFFIX, QUESTION_FILE, STACKS_FOLDER, TRAINER_SUFFIX
from mldiag.model.stacks import Call
from mldiag.probe.stacks.dumps import DUMP_SIGNAL
from mldiag.probe.startup.listeners import LONGEST_WAIT, Listeners

_SECONDS_TO_ANSWER = 2.0
_LEAST_SECONDS = 0.5
_MOST_CRASHES = 16
_LONGEST_CRASH = 50_000
_CRASH = re.compile(r"(Fatal Python error|Traceback \(most recent call last\)).*", re.DOTALL)
_DUMPED_CALL = re.compile(r'  File "(.*)", line (\d+) in (.*)')


class Crash(NamedTuple):
    """The stacks that a crashed process left. Its rank is None if it had not announced one."""

    time: float
    stacks: str
    rank: int | None
    is_only_rank: bool


class StackCollector:
    """Asks the job's processes for their stacks through files in the spool, and reads crash dumps."""

    def __init__(self, spool: Path) -> None:
        self._folder = spool / STACKS_FOLDER
        self._silent: set[int] = set()  # at the last question, so they get little time for the next

    def trainers(self) -> dict[int, dict[str, Any]]:
        """Returns what each live training process has announced about itself, by process id."""
        return {pid: facts for pid, facts in self._read(TRAINER_SUFFIX) if is_alive(pid)}

    def collect(self) -> list[Stack]:
        """Returns the current stacks of the job's processes, trainers first."""
        question, trainers, asked_at = os.urandom(6).hex(), self.trainers(), time.monotonic()
        # A trainer that is silent can be made to dump its stack, so only the others are waited for long.
        asked = self._listeners() - trainers.keys()  # first, since one that starts later does not answer
        draft = self._folder / f".{question}"
        draft.symlink_to(question)
        draft.replace(self._folder / QUESTION_FILE)
        time.sleep(_LEAST_SECONDS)
        while True:
            answers = {
                pid: answer for pid, answer in self._read(ANSWER_SUFFIX) if answer["question"] == question
            }
            waited, late = time.monotonic() - asked_at, asked - answers.keys() - self._silent
            is_expected = waited < LONGEST_WAIT and late and late & self._listeners()
            if not is_expected and (trainers.keys() <= answers.keys() or waited > _SECONDS_TO_ANSWER):
                break
            time.sleep(0.1)
        self._silent = asked - answers.keys()
        stacks = [_answered_stack(pid, answer) for pid, answer in answers.items()]
        stacks += [self._dumped(pid, facts) for pid, facts in trainers.items() if pid not in answers]
        return sorted(stacks, key=lambda stack: (not stack.trains, stack.rank, stack.pid))

    def crashes(self) -> Iterator[Crash]:
        """Yields the processes that crashed, earliest first."""
        trainers = dict(self._read(TRAINER_SUFFIX))
        dumps = []
        for path in self._folder.glob(f"*{DUMP_SUFFIX}"):
            with contextlib.suppress(OSError):
                crash = _CRASH.search(path.read_text(errors="replace"))
                dumps += [(path.stat().st_mtime, int(path.stem), crash[0])] if crash else []
        for at, pid, text in sorted(dumps)[-_MOST_CRASHES:]:
            stacks = text.partition("Extension modules:")[0][:_LONGEST_CRASH].rstrip() + "\n"
            facts = trainers.get(pid, {})
            yield Crash(at, stacks, facts.get("rank"), facts.get("world") == 1)

    def _listeners(self) -> set[int]:
        with contextlib.closing(Listeners(str(self._folder.parent))) as listeners:
            return listeners.ids()

    def _read(self, suffix: str) -> Iterator[tuple[int, dict[str, Any]]]:
        for path in self._folder.glob(f"*{suffix}"):
            with contextlib.suppress(OSError, ValueError):
                yield int(path.stem), json.loads(path.read_bytes())

    def _dumped(self, pid: int, facts: dict[str, Any]) -> Stack:
        """Signals a silent process to dump its stack. Without the GIL, that is safe only if it is stuck."""
        text = ""
        with contextlib.suppress(OSError):
            dump = Path(os.readlink(f"/proc/{pid}/fd/{facts['dump']}"))
            if dump.parent.samefile(self._folder) and os.path.exists(f"/proc/{pid}/task/{facts['thread']}"):
                size = dump.stat().st_size
                # Linux delivers it to the named thread, which is mldiag's, so the job is not interrupted.
                os.kill(facts["thread"], DUMP_SIGNAL)
                time.sleep(0.2)
                text = dump.read_bytes()[size:].decode(errors="replace")
        threads = [each for each in text.split("\n\n") if not each.startswith("Current thread")]
        own = next((each for each in threads if f"{facts['ident'] or 0:x} " in each.partition("\n")[0]), "")
        calls: list[Call] = [(file, int(line), name) for file, line, name in _DUMPED_CALL.findall(own)][::-1]
        why = "one of its threads holds the GIL" if calls else "it is stopped, or cannot answer"
        heading = f"Process {pid}, rank {facts['rank']}: {why}"
        text = "\n\n".join([heading, *threads]) + "\n"
        return Stack(pid, facts["rank"], True, calls, text, False, bool(calls))


def _answered_stack(pid: int, answer: dict[str, Any]) -> Stack:
    rank, trains, calls = answer["rank"], answer["trains"], [tuple(call) for call in answer["calls"]]
    return Stack(pid, rank, trains, calls, answer["text"], answer["occupied"], finished=answer["finished"])
