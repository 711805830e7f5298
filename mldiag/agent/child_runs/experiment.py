"""The tree of a task's experiments.

The experiments inside another are part of that one's run, until they turn out to be a sweep. Then they are
child runs of the task. So an experiment can become a child run at any time, but never stops being one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mldiag.agent.child_runs import sweeps
from mldiag.agent.child_runs.blocks import BlockRecord
from mldiag.agent.collect.detected_config import DetectedConfig
from mldiag.agent.run_state import RunState
from mldiag.model.config_sources import BLOCK, TRIAL, MergedConfig
from mldiag.model.states import Outcome, combined_state


class Experiment:
    """A group of blocks: the ranks of one distributed job, and their restarts. The root is the task.

    ``states[n]`` tracks its rows together with those of the ``n`` nested levels that are part of it. The last
    is its current state. The others are kept to fall back on if a level turns out to hold child runs.
    """

    def __init__(self, outer: Experiment | None, state: RunState) -> None:
        self.outer, self.states = outer, [state]
        self.blocks: list[BlockRecord] = []
        self.inner: list[Experiment] = []
        self.path: tuple[int, ...] = (*outer.path, len(outer.inner) + 1) if outer else ()
        self.run_id: str | None = None  # once it is a child run
        self.chunk_count = 0  # up to the last chunk that holds any of its data
        self.is_renumbered = False
        self.is_sweep = False  # its inner experiments are child runs

    @property
    def is_child(self) -> bool:
        return self.outer is not None and self.outer.is_sweep

    def with_enclosing(self) -> Iterator[Experiment]:
        """Yields itself, and then the experiments that it is part of. The last one owns the run."""
        yield self
        if self.outer and not self.is_child:
            yield from self.outer.with_enclosing()

    def with_nested(self) -> Iterator[Experiment]:
        """Yields itself, and then the experiments that are part of it. The one that trains comes last."""
        yield self
        for inner in () if self.is_sweep else sorted(self.inner, key=Experiment._importance):
            yield from inner.with_nested()

    def _main_parts(self) -> Iterator[Experiment]:
        """Like ``with_nested``, but of several tracker runs it yields only the one that trains."""
        yield self
        if self.inner and not self.is_sweep:
            yield from max(self.inner, key=Experiment._importance)._main_parts()

    def put_training_first(self) -> None:
        """Lists first the tracker's run that trains, since the first is the one that is published to."""
        main = max(self.inner, key=Experiment._importance).states[-1].status.tracker_runs
        status = self.run_owner.states[-1].status
        status.tracker_runs = sorted(status.tracker_runs, key=lambda each: each not in main)

    def _importance(self) -> tuple[bool, bool]:
        blocks = self.all_blocks
        return sweeps.trains(blocks), any(block.step_ranges for block in blocks)

    @property
    def all_blocks(self) -> list[BlockRecord]:
        """Its blocks, and those of every experiment inside it."""
        return [*self.blocks, *(block for inner in self.inner for block in inner.all_blocks)]

    @property
    def run_owner(self) -> Experiment:
        return list(self.with_enclosing())[-1]

    def states_to_update(self) -> list[RunState]:
        levels = enumerate(self.with_enclosing())
        return [state for depth, each in levels for state in each.states[depth:] or each.states[-1:]]

    def add_inner(self, state: RunState) -> Experiment:
        added = Experiment(self, state)
        self.inner.append(added)
        for depth, each in enumerate(self.with_enclosing() if len(self.inner) == 1 else ()):
            own = each.states[-1]
            while len(each.states) < depth + 2:
                each.states.insert(-1, own.for_experiment(own.copy_of_status()))
        return added

    def make_sweep(self) -> None:
        """Makes child runs of its inner experiments, and takes their steps and values out of its run."""
        self.is_sweep = True
        for depth, each in enumerate(self.with_enclosing()):
            if depth < len(each.states) - 1:
                own = each.states[-1]
                own.take_progress_from(each.states[depth].status)
                each.states[depth:] = [own]

    @property
    def lead_block(self) -> BlockRecord:
        """The block of the lowest rank, which gives the experiment its name and config."""
        return min(self.current_blocks, key=lambda block: block.rank)

    @property
    def current_blocks(self) -> list[BlockRecord]:
        return [block for block in self.blocks if not block.is_replaced]

    @property
    def outcome(self) -> Outcome | None:
        """The outcome of the first block to fail, if any has. It is None while a block is open."""
        blocks = sorted(self.current_blocks, key=lambda block: block.ended_at or 0.0)
        outcomes = [block.outcome for block in blocks if block.outcome]
        if len(outcomes) < len(blocks):
            return None
        state = combined_state(outcome.state for outcome in outcomes)
        return next(outcome for outcome in outcomes if outcome.state == state)

    def name(self, task_name: str) -> str:
        """Returns its name as a child run. A nested child's name starts with that of the outer one."""
        assert self.outer is not None
        parts = [each.lead_block for each in self.with_nested()]
        names = [block.name for block in reversed(parts) if block.name]
        trials = [parts[0], *(block for block in parts[1:] if not block.is_tracker_run)]
        labels = [block.trial["label"] for block in trials if block.trial]
        own, around = next(iter([*names, *labels]), None), self.outer.run_owner
        if around.outer:
            return f"{around.name(task_name)}/{own or self.path[-1]}"
        return own or f"{task_name}-{self.path[-1]}"

    def tags(self, inherited: Iterable[str]) -> list[str]:
        """Returns its run's tags: these, those of the blocks that are part of it, and those around it."""
        parts, outer = list(self.with_nested()), self.outer
        while outer:
            parts.append(outer)
            outer = outer.outer
        return sorted({*inherited, *(tag for part in parts for block in part.blocks for tag in block.tags)})

    def config(self, detected: DetectedConfig) -> MergedConfig:
        """Returns its run's config: what its blocks were given or found, over that of the enclosing ones."""
        around, outer = [], self.outer
        while outer:
            around.append(outer)
            outer = outer.outer
        levels = [each for each in (*reversed(list(self.with_nested())), *around) if each.blocks]
        explicit = [(TRIAL if each.lead_block.trial else BLOCK, each.lead_block.config) for each in levels]
        # The blocks that make up one run are one level, so that its sources keep their precedence.
        own = [block.id for each in self.with_nested() for block in each.current_blocks]
        # A tracker's run that only prepares or evaluates comes after the one that trains.
        main = [block.id for each in self._main_parts() for block in each.current_blocks]
        ids = [main, *([block.id for block in each.current_blocks] for each in around)]
        others = [each for each in own if each not in main]
        return detected.merged(explicit, ids, [block.pid for block in self.current_blocks], others)

    def is_missing_rank(self, block: BlockRecord) -> bool:
        """Tells whether the block is another rank of this experiment."""
        others = self.current_blocks
        if not block.is_distributed or any(other.pid == block.pid for other in self.blocks):
            return False
        return all(
            other.may_join_a_group
            or (other.is_distributed and other.group == block.group and other.rank != block.rank)
            for other in others
        )
