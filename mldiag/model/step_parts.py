"""How one rank's training time divides into parts, whether stack samples or a trace measured it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

INPUT = "input"
FORWARD, BACKWARD, OPTIMIZER = "forward", "backward", "optimizer"
COMPUTE = "compute"
COMMUNICATION = "communication"
COMPILE = "compile"
PYTHON = "python"
FRAMEWORK = "framework"
CHECKPOINT, EVALUATION = "checkpoint", "evaluation"
COPIES = "copies"
LAUNCH = "launch"
SYNC = "sync"

# Each part as it is named to users, in the order in which they are shown.
PARTS = {
    INPUT: "waiting for input",
    FORWARD: "forward pass",
    BACKWARD: "backward pass",
    OPTIMIZER: "optimizer",
    COMPUTE: "computing",  # the model's work, where the framework does not tell the three above apart
    COMMUNICATION: "communication",  # that no computing hides
    COPIES: "copies to and from the device",  # the same
    LAUNCH: "launching the device's work",  # the device is idle while the host prepares its next operation
    SYNC: "forced waits for the device",  # the device is idle because the script has waited for it
    COMPILE: "compiling",
    PYTHON: "your own Python",
    FRAMEWORK: "the framework's Python",  # a trainer's loop, its callbacks and its loggers
    CHECKPOINT: "saving checkpoints",
    EVALUATION: "evaluation",
}
MODEL_PARTS = (FORWARD, BACKWARD, OPTIMIZER, COMPUTE)

SAMPLES, TRACE = "samples", "trace"

_MOSTLY_ASLEEP = 0.3


@dataclass(frozen=True)
class Place:
    """A line of the user's own code."""

    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Hotspot:
    """The time that one function adds to a part. ``where`` is its costliest line."""

    part: str
    where: Place
    seconds: float
    calls: str | None = None  # the library function in which most of that time passes
    busy: float | None = None  # the share of that time in which the thread runs, and does not sleep or read
    in_worker: bool = False  # it runs in a loader's workers, so its seconds are theirs and not the step's
    hidden: float = 0.0  # further seconds, in which the model computed on the same CPUs

    @property
    def is_mostly_asleep(self) -> bool:
        return self.busy is not None and self.busy < _MOSTLY_ASLEEP


@dataclass(frozen=True)
class Loader:
    """The data loader for which the loop waits most."""

    kind: str  # "torch" or "tf.data"
    workers: int | None = None
    persistent: bool | None = None  # whether its workers outlive an epoch
    iterable: bool = False  # whether its dataset is an iterator, of which each worker would give the whole
    starting: float = 0.0  # the seconds of input wait that came at the start of its epochs


@dataclass(frozen=True)
class RankTime:
    """Where one rank's time went in ``steps`` steps after warm-up. Seconds are totals over those steps.

    No moment is in two parts. While a device computes, the time counts as the model's, whatever the host
    does meanwhile, so any other part is time that fixing it would save.
    """

    rank: int
    source: str  # SAMPLES or TRACE
    steps: int  # 0 for a trace without steps
    parts: dict[str, float]
    framework: str | None = None  # "torch", "jax" or "tensorflow"
    device: str = "cpu"  # or "gpu" or "tpu"
    device_idle: float | None = None  # the share of the time in which a GPU or TPU ran nothing
    hidden: dict[str, float] = field(default_factory=dict)  # the host's work while the device computed
    hotspots: list[Hotspot] = field(default_factory=list)  # the costliest first
    samples: int = 0
    occurrences: dict[str, int] = field(default_factory=dict)  # of compiling, checkpoints and evaluations
    loader: Loader | None = None
    first_compile: float = 0.0  # the seconds of compiling before these steps
    world: int | None = None  # how many ranks the job has, if that is known
    effective_samples: int = 0  # as many of equal weight would be as exact
    once: dict[str, float] = field(default_factory=dict)  # the seconds of ``parts`` that held up one step

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    def share(self, *parts: str) -> float:
        """Returns the share of the time that these parts take together, from 0 to 1."""
        return sum(self.parts.get(part, 0.0) for part in parts) / (self.seconds or 1.0)

    def recurring(self) -> RankTime:
        """Returns the same without what happened only once, which would distort the shares of a step."""
        parts = {part: max(0.0, seconds - self.once.get(part, 0.0)) for part, seconds in self.parts.items()}
        return replace(self, parts=parts, once={})

    def per_step(self) -> dict[str, float]:
        """Returns each part's seconds in a mean step, or nothing if there are no steps."""
        return {part: self.parts[part] / self.steps for part in PARTS if self.steps and self.parts.get(part)}
