"""Draws the trials from a seed: which script each runs, and what is planted in it."""

from __future__ import annotations

import itertools
import random
from dataclasses import dataclass, replace

from benchmarks.findings import slow_code

BATCH = 32
HEALTHY = "healthy"

# A trial's framework, the kind of its cause, and the style in which the script has it.
PLANTED = (
    ("torch", "input", "dataset"),
    ("torch", "input", "workers"),
    ("torch", "input", "workers"),
    ("torch", "input", "collate"),
    ("torch", "input", "generator"),
    ("torch", "input", "function"),
    ("torch", "python", "loop"),
    ("torch", "python", "loop"),
    ("torch", "compile", "shapes"),
    ("torch", "checkpoint", "loop"),
    ("torch", "evaluation", "loop"),
    ("torch", "throttled", "limit"),
    ("torchrun", "input", "dataset"),
    ("torchrun", "python", "loop"),
    ("torchrun", "straggler", "compute"),
    ("jax", "input", "generator"),
    ("jax", "input", "function"),
    ("jax", "python", "loop"),
    ("jax", "python", "loop"),
    ("jax", "compile", "shapes|static"),
    ("jax", "checkpoint", "loop"),
    ("jax", "evaluation", "loop"),
    ("keras", "input", "generator|py_function"),
    ("keras", "python", "callback"),
    ("keras", "checkpoint", "callback|built-in"),
    ("keras", "evaluation", "callback|built-in"),
    ("tensorflow", "input", "py_function|graph"),
    ("tensorflow", "input", "generator|function"),
    ("tensorflow", "python", "loop"),
    ("tensorflow", "compile", "shapes|static"),
)
_HEALTHY_FRAMEWORKS = ("torch", "jax", "keras", "torch", "tensorflow", "jax", "torchrun")
_LOADERS = {
    "torch": ("dataset", "workers", "generator", "function"),
    "torchrun": ("dataset", "function"),
    "jax": ("generator", "function"),
    "keras": ("generator", "tf.data"),
    "tensorflow": ("tf.data", "function"),
}


@dataclass(frozen=True)
class Trial:
    """One script, and the finding that it should get."""

    number: int
    framework: str  # "torchrun" is PyTorch with two ranks
    kind: str  # of the expected finding, or HEALTHY
    style: str
    loader: str
    model: str
    output: str  # "each step", "now and then" or "bar"
    in_main: bool  # the loop is in a function, and not at the top of the file
    share: float = 0.0  # of the step, which the plant is sized to take
    function: str | None = None  # the slow function, if the script has one
    module: str = "train"
    mechanism: str | None = None
    rank: int | None = None
    workers: int = 0
    every: int | None = 1  # the steps between the plant's calls; None if its cost decides them
    evaluates: bool = False  # quickly, now and then
    saves: bool = False  # once, at the end

    @property
    def name(self) -> str:
        words = (self.framework, self.kind, self.style or self.loader, self.mechanism)
        return f"{self.number:02} " + " ".join(word for word in words if word)

    @property
    def library(self) -> str:
        return {"torchrun": "torch", "keras": "tensorflow"}.get(self.framework, self.framework)

    @property
    def expected_function(self) -> str | None:
        """The function that the finding must name. A graph runs none of the script's functions."""
        return None if self.mechanism == "graph" else self.function

    @property
    def calls_a_step(self) -> int:
        return BATCH if self.kind == "input" and self.style in ("dataset", "workers") else 1

    @property
    def overlaps(self) -> bool:
        """Whether the plant runs while the model computes, so that only its excess slows the step."""
        if self.framework == "jax":  # it waits for a step only when it reads the loss
            return self.output == "now and then" and self.kind in ("input", "python")
        prefetched = self.style in ("workers", "py_function", "graph") or self.framework == "keras"
        return self.kind == "input" and prefetched


def draw(seed: int, planted: int, healthy: int) -> list[Trial]:
    """Returns the trials. Every 30 planted ones cover all of ``PLANTED``."""
    rng = random.Random(seed)
    causes = itertools.cycle(rng.sample(PLANTED, len(PLANTED)))
    frameworks = itertools.cycle(_HEALTHY_FRAMEWORKS)
    trials = []
    for number in range(1, planted + healthy + 1):
        own = random.Random(f"{seed} {number}")
        if number <= planted:
            framework, kind, styles = next(causes)
            trial = _script(own, number, framework, kind, own.choice(styles.split("|")))
            trials.append(_with_plant(own, trial))
        else:
            trial = _script(own, number, next(frameworks), HEALTHY, "")
            trials.append(replace(trial, evaluates=own.random() < 0.5, saves=own.random() < 0.6))
    return trials


def _script(rng: random.Random, number: int, framework: str, kind: str, style: str) -> Trial:
    loader = style if kind == "input" else rng.choice(_LOADERS[framework])
    return Trial(
        number,
        framework,
        kind,
        style,
        loader,
        # The dense model's many weights would make two ranks spend their time on communication.
        model=rng.choice(("convolution",) if framework == "torchrun" else ("dense", "convolution")),
        output=rng.choice(("each step", "now and then", "bar")),
        in_main=rng.random() < 0.6,
        workers=int(loader == "workers"),
    )


def _with_plant(rng: random.Random, trial: Trial) -> Trial:
    # A few seconds hold too few compilations at a small share, and a tight limit makes the start long.
    least, most = {"compile": (0.45, 0.85), "throttled": (0.3, 0.6)}.get(trial.kind, (0.25, 0.85))
    trial = replace(
        trial,
        share=rng.uniform(least, most),
        rank=rng.randrange(2) if trial.framework == "torchrun" else None,
        every={"compile": None, "checkpoint": None, "evaluation": rng.randint(10, 25)}.get(trial.kind, 1),
    )
    if trial.kind not in slow_code.NAMES or trial.style == "built-in":
        return trial
    names = slow_code.VAGUE_NAMES if rng.random() < 0.5 else slow_code.NAMES[trial.kind]
    trial = replace(trial, function=rng.choice(names), module=rng.choice(slow_code.MODULES))
    if trial.kind not in ("input", "python"):
        return trial
    waits = slow_code.STORAGE if trial.kind == "input" else slow_code.WAITING
    mechanism = rng.choice([*slow_code.COMPUTING, *waits, "small tensors", "small tensors"])
    if trial.style == "graph":
        mechanism = "graph"
    # Two workers that compute would take the model's core.
    workers = rng.randint(1, 2) if trial.workers and mechanism in waits else trial.workers
    return replace(trial, mechanism=mechanism, workers=workers)
