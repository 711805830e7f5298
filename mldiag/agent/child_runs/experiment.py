"""The tree of a task's experiments.

An experiment that is the only one inside another is part of that one's run. Those that have siblings are
child runs of the task. So an experiment can become a child run at any time, but never stops being one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mldiag.agent.child_runs.blocks import Block
from mldiag.agent.run_state import RunState
from mldiag.model.states import Outcome, combined_state


class Experiment:
    """The blocks that belong together: a distributed job's ranks, and their restarts. The root is the task.

    ``ledgers[n]`` follows its rows, and those of the ``n`` levels inside it that are part of it. The last
    is its own ledger. The others are kept for the moment when a level turns out to hold child runs.
    """

    def __init__(self, outer: Experiment | None, ledger: RunState) -> None:
        self.outer, self.ledgers = outer, [ledger]
        self.blocks: list[Block] = []
        self.inner: list[Experiment] = []
        self.path: tuple[int, ...] = (*outer.path, len(outer.inner) + 1) if outer else ()
        self.run_id: str | None = None  # once it is a child run
        self.chunk_count = 0  # up to the last that holds anything of it
        self.is_renumbered = False

    @property
    def is_child(self) -> bool:
        return self.outer is not None and len(self.outer.inner) > 1

    def outwards(self) -> Iterator[Experiment]:
        """Itself, and then those that it is part of. The last is the one whose run holds it."""
        yield self
        if self.outer and not self.is_child:
            yield from self.outer.outwards()

    def inwards(self) -> Iterator[Experiment]:
        """Itself, and then those that are part of it."""
        yield self
        if len(self.inner) == 1:
            yield from self.inner[0].inwards()

    @property
    def holder(self) -> Experiment:
        return list(self.outwards())[-1]

    def ledgers_to_tell(self) -> list[RunState]:
        return [ledger for depth, each in enumerate(self.outwards()) for ledger in each.ledgers[depth:]]

    def add_inner(self, ledger: RunState) -> Experiment:
        added = Experiment(self, ledger)
        self.inner.append(added)
        for depth, each in enumerate(self.outwards()):
            own = each.ledgers[-1]
            if len(self.inner) == 1:
                each.ledgers.insert(-1, own.beside(own.copy_of_status()))
            elif len(self.inner) == 2:
                own.go_on_from(each.ledgers[depth].status)
                each.ledgers[depth:] = [own]
        return added

    @property
    def speaker(self) -> Block:
        """The lowest rank's block."""
        return min(self.current_blocks, key=lambda block: block.rank)

    @property
    def current_blocks(self) -> list[Block]:
        return [block for block in self.blocks if not block.is_replaced]

    @property
    def outcome(self) -> Outcome | None:
        """That of the first block to fail, if any has. None while one is open."""
        blocks = sorted(self.current_blocks, key=lambda block: block.ended_at or 0.0)
        outcomes = [block.outcome for block in blocks if block.outcome]
        if len(outcomes) < len(blocks):
            return None
        state = combined_state(outcome.state for outcome in outcomes)
        return next(outcome for outcome in outcomes if outcome.state == state)

    def name(self, task_name: str) -> str:
        """Of a child run. One inside another bears that one's name too."""
        assert self.outer is not None
        parts = [each.speaker for each in self.inwards()]
        names = [block.name for block in reversed(parts) if block.name]
        labels = [block.trial["label"] for block in parts if block.trial]
        own, around = next(iter([*names, *labels]), None), self.outer.holder
        if around.outer:
            return f"{around.name(task_name)}/{own or self.path[-1]}"
        return own or f"{task_name}-{self.path[-1]}"

    def config(self) -> dict[str, Any]:
        """What the blocks around it say, and then its own."""
        around, outer = [], self.outer
        while outer:
            around.append(outer)
            outer = outer.outer
        levels = [each for each in (*reversed(around), *self.inwards()) if each.blocks]
        return {key: value for each in levels for key, value in each.speaker.config.items()}

    def lacks(self, block: Block) -> bool:
        """Whether the block is a further rank of this experiment."""
        others = self.current_blocks
        if not block.is_distributed or any(other.pid == block.pid for other in self.blocks):
            return False
        return all(
            other.may_join_a_group
            or (other.is_distributed and other.group == block.group and other.rank != block.rank)
            for other in others
        )
