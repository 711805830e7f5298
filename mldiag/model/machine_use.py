"""What a host's machine gave the job, and how much of it the job used."""

from __future__ import annotations

from dataclasses import dataclass, field

# Who gave the job a resource.
SLURM, KUBERNETES, VERTEX, CONTAINER, VARIABLE = "slurm", "kubernetes", "vertex", "container", "variable"
# Why a GPU has slowed its clock.
THERMAL, POWER_BRAKE, HARDWARE = "thermal", "power_brake", "hardware"
POWER_LIMIT, CLOCK_SETTING = "power_limit", "clock_setting"
SLOWDOWNS = (THERMAL, POWER_BRAKE, HARDWARE, POWER_LIMIT, CLOCK_SETTING)


@dataclass(frozen=True)
class GpuUse:
    """One GPU or MIG slice. Shares are from 0 to 1, and means are over ``seconds`` as in ``MachineUse``."""

    index: int
    uuid: str | None = None
    name: str | None = None
    allocated_by: str | None = None  # None if the job merely sees it
    seconds: float = 0.0
    in_steps: bool = False
    busy: float | None = None  # the share of the time in which any process's kernel ran
    # The highest values since the job's start.
    peak_busy: float = 0.0
    peak_memory: float | None = None  # the job's bytes
    peak_memory_of_others: float = 0.0
    # The share of the time in which it was busy at a slowed clock, by cause, and its mean clock then.
    slowed: dict[str, float] = field(default_factory=dict)
    slowed_mhz: float | None = None
    usual_mhz: float | None = None  # the mean while it was busy and not slowed
    default_mhz: float | None = None
    most_mhz: float | None = None
    limit_watts: float | None = None
    default_watts: float | None = None


@dataclass(frozen=True)
class MemoryUse:
    """The bytes of memory that were set aside for this job alone, and the most that it has used."""

    requested: float
    requested_from: str
    peak: float


@dataclass(frozen=True)
class MachineUse:
    """One host's resources and their use. None means that it was not measured.

    Means are over ``seconds``: from the first step to the last, or the whole of a job without steps.
    """

    cpus: float | None = None  # that the job may use, within its cgroup's limit
    cpus_used: float | None = None
    cpus_idle: float | None = None  # of ``cpus``, used neither by the job nor by other processes
    seconds: float = 0.0
    in_steps: bool = False  # whether ``seconds`` are those of its steps
    cpus_allowed: float | None = None  # on which it may run, whatever its cgroup's limit
    cpus_of_others: float | None = None  # of those, used by other processes
    cpus_throttled: float | None = None  # on which its cgroup was stopped at the limit
    threads_waiting: float | None = None  # of its busy threads, ready to run without a CPU
    busiest_thread: float | None = None  # the share of the time in which one thread ran
    pool_threads: float | None = None  # the most threads of one process that share its work about equally
    busy_processes: float | None = None  # that share the job's work about equally
    memory: MemoryUse | None = None  # None if no memory is known to be this job's alone
    gpus: list[GpuUse] = field(default_factory=list)
