"""Finds a job that its machine holds back: a CPU limit, more busy threads than CPUs, or a slowed GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mldiag.analysis.findings.hosts import on_worst_host
from mldiag.analysis.findings.measurements import HostUse, Measurements
from mldiag.model import machine_use as machine
from mldiag.model.findings import Finding, speedup_without
from mldiag.model.machine_use import GpuUse, MachineUse
from mldiag.model.quantities import describe_seconds
from mldiag.model.step_parts import RankTime
from mldiag.model.wording import counted

_KIND = "throttled"
_LEAST_SHARE = 0.1
_LEAST_SECONDS_IN_STEPS = 1.0
# Without steps, the start of a job cannot be told from its work, and imports may use many threads.
_LEAST_SECONDS_WHEN_ENDED, _LEAST_SECONDS_WHILE_RUNNING = 5.0, 60.0
_LEAST_GPU_SECONDS = 10.0  # a reading is of one moment, and comes every few seconds
# The kernel counts no stop on a CPU whose thread sleeps until a stopped one goes on. Measured, in CPUs.
_NOT_COUNTED = 0.25
_TOO_MANY = 1.5  # threads for each CPU
_ENOUGH_TO_COMPARE = 0.1  # of the time, at a clock that was not slowed

_SLOWDOWNS = {
    machine.THERMAL: ("it is too hot", "Have its cooling checked, or move the job to another machine."),
    machine.POWER_BRAKE: (
        "its power supply has signalled an overload",
        "Have the machine's power supply checked, or move the job to another machine.",
    ),
    machine.HARDWARE: (
        "its hardware protects it from heat or from a power surge",
        "Have its cooling and power supply checked, or move the job to another machine.",
    ),
}


def find(measurements: Measurements) -> list[Finding]:
    return [*on_worst_host(measurements, _cpus), *on_worst_host(measurements, _slowest_gpu)]


def stopped_share(use: MachineUse) -> float:
    """Returns the share of the time in which the cgroup's CPU limit had stopped the job.

    The kernel adds up the stops of each CPU, so their sum is divided by the CPUs that the job wanted.
    """
    waiting, used = use.threads_waiting or 0.0, use.cpus_used or 0.0
    allowed = use.cpus_allowed or math.inf
    throttled = min(use.cpus_throttled or 0.0, waiting)  # the rest stopped threads that hardly run, or others
    behind_others = min(waiting - throttled, use.cpus_of_others or 0.0)
    wanted = min(used + throttled + behind_others - _NOT_COUNTED, allowed)
    # No step gets shorter than its busiest thread's work, or than all its work on all CPUs.
    most = 1 - max(use.busiest_thread or 0.0, used / allowed)
    return max(0.0, min(throttled / max(1.0, wanted), most))


def _cpus(host: HostUse, times: Sequence[RankTime]) -> Finding | None:
    use = host.use
    least = _LEAST_SECONDS_WHEN_ENDED if host.outcome else _LEAST_SECONDS_WHILE_RUNNING
    if use.seconds < (_LEAST_SECONDS_IN_STEPS if use.in_steps else least) or not use.cpus:
        return None
    idle = _device_idle(use, times)
    if idle < _LEAST_SHARE:
        return None
    return _cpu_limit(host, times, idle) or _too_many_threads(host, times)


def _device_idle(use: MachineUse, times: Sequence[RankTime]) -> float:
    """Returns the share of the time that no device's work hides, which is all that a faster host can save."""
    sampled = [time.device_idle for time in times if time.device != "cpu" and time.device_idle is not None]
    read = [1 - gpu.busy for gpu in use.gpus if gpu.peak_memory and gpu.busy]
    if shares := sampled or read:
        return sum(shares) / len(shares)
    return 1.0 if all(time.device == "cpu" for time in times) else 0.0


def _cpu_limit(host: HostUse, times: Sequence[RankTime], device_idle: float) -> Finding | None:
    use = host.use
    stopped, limit, used = stopped_share(use), use.cpus or 0.0, use.cpus_used or 0.0
    share = min(stopped, device_idle)
    if share < _LEAST_SHARE:
        return None
    threads, each = round(use.pool_threads or 0), _threads_for_each_rank(host, math.ceil(limit))
    wanted = max(threads, math.ceil(used / max(0.01, 1 - stopped) - 0.25))
    wanted = max(math.floor(limit) + 1, min(wanted, round(use.cpus_allowed or wanted)))
    advice = f"Raise the limit to {counted(wanted, 'CPU')}, or remove it."
    if threads > each:
        advice += (
            f" If it must stay, {_fewer_threads(times, each)}, since {threads} threads are too many for it."
        )
    evidence = [
        f"Over {describe_seconds(use.seconds)}, the job used {counted(used, 'CPU')}, and its cgroup was "
        f"stopped at the limit {stopped:.0%} of the time."
    ]
    if share < stopped:
        evidence.append(f"The device was idle {device_idle:.0%} of the time. Its work hides the other stops.")
    whole = "a step" if use.in_steps else "the run"
    summary = f"{share:.0%} of {whole} is lost to a cgroup's limit of {counted(limit, 'CPU')}."
    return Finding(_KIND, summary, advice, share, speedup=speedup_without(share), evidence=evidence)


def _too_many_threads(host: HostUse, times: Sequence[RankTime]) -> Finding | None:
    """Has no share: what is lost is the threads' spinning, which the kernel counts as work."""
    use = host.use
    cpus, used = round(use.cpus_allowed or 0), use.cpus_used or 0.0
    ready = used + (use.threads_waiting or 0.0)
    if not cpus or ready < _TOO_MANY * cpus:
        return None
    # Other processes make threads wait too, so the job's own number of busy threads must be too high.
    pool, processes = round(use.pool_threads or 0), round(use.busy_processes or 0)
    ranks, each = max(1, min(len(host.ranks), processes)), _threads_for_each_rank(host, cpus)
    # By default, JAX and TensorFlow have two pools of a thread for each CPU, which may share a name.
    is_set_by_user = all(time.framework == "torch" for time in times) if times else False
    enough = max(_TOO_MANY * cpus, cpus + 2) if is_set_by_user else 2 * cpus + 2
    if pool > each and ranks * pool >= enough:
        busy = f"{ranks} ranks with {pool} busy threads each" if ranks > 1 else f"{pool} busy threads"
        advice = f"{_fewer_threads(times, each, 'Set', 'Use')}, or give the job {ranks * pool} CPUs."
    elif (use.busy_processes or 0) > 2 * cpus + 1:
        busy, advice = f"{processes} busy processes", _fewer_processes(host, times, cpus, processes)
    else:
        return None
    evidence = [
        f"Over {describe_seconds(use.seconds)}, {counted(ready, 'thread')} were ready to run on average, and "
        f"they spent {1 - used / ready:.0%} of that time waiting for a CPU.",
        "The scheduler cannot tell work from spinning, so only a run with fewer threads shows the gain.",
    ]
    return Finding(_KIND, f"{busy} compete for {counted(cpus, 'CPU')}.", advice, None, evidence=evidence)


def _threads_for_each_rank(host: HostUse, cpus: int) -> int:
    return max(1, cpus // max(1, len(host.ranks)))


def _fewer_threads(times: Sequence[RankTime], count: int, set_: str = "set", use: str = "use") -> str:
    framework = times[0].framework if times else None
    if framework == "jax":  # it has no setting, and takes a thread for each CPU that it may run on
        return f"{use} taskset to bind each process to {counted(count, 'CPU')}"
    if framework == "tensorflow":
        return f"{set_} TF_NUM_INTRAOP_THREADS={count}"
    return f"{set_} OMP_NUM_THREADS={count}" + (f" or torch.set_num_threads({count})" if framework else "")


def _fewer_processes(host: HostUse, times: Sequence[RankTime], cpus: int, processes: int) -> str:
    workers = max((time.loader.workers or 0 for time in times if time.loader), default=0)
    each, more = _threads_for_each_rank(host, cpus), f"or give the job {processes} CPUs."
    if workers > each and len(host.ranks) <= cpus:
        return f"Lower num_workers from {workers} to {each}, {more}"
    return f"Start at most {cpus} ranks and workers on a host, {more}"


def _slowest_gpu(host: HostUse, times: Sequence[RankTime]) -> Finding | None:
    own = [gpu for gpu in host.use.gpus if gpu.peak_memory and gpu.seconds >= _LEAST_GPU_SECONDS]
    gpu = max(own, key=_lost_to_clock, default=None)
    if gpu is None or (share := _lost_to_clock(gpu)) < _LEAST_SHARE:
        return None
    cause = max(gpu.slowed, key=gpu.slowed.__getitem__)
    why, advice = _describe_slowdown(gpu, cause)
    whole = "a step" if gpu.in_steps else "the run"
    evidence = [
        f"Over {describe_seconds(gpu.seconds)}, it computed {sum(gpu.slowed.values()):.0%} of the time at "
        f"{gpu.slowed_mhz or 0:.0f} MHz in place of {_full_mhz(gpu, cause):.0f} MHz.",
        "Kernels that wait for memory gain less from a higher clock.",
    ]
    if count := sum(_lost_to_clock(each) >= _LEAST_SHARE for each in own) - 1:
        evidence.append(f"The same was found for {counted(count, 'other GPU')} of the host.")
    summary = f"Up to {share:.0%} of {whole} is lost as GPU {gpu.index} has slowed its clock, because {why}."
    return Finding(_KIND, summary, advice, share, speedup=speedup_without(share), evidence=evidence)


def _lost_to_clock(gpu: GpuUse) -> float:
    lost = 0.0
    for cause, share in gpu.slowed.items():
        full = _full_mhz(gpu, cause)
        speed = gpu.slowed_mhz / full if gpu.slowed_mhz and full else 1.0
        if cause == machine.POWER_LIMIT and gpu.limit_watts and gpu.default_watts:
            speed = max(speed, gpu.limit_watts / gpu.default_watts)  # speed grows no faster than power
        lost += share * max(0.0, 1 - speed)
    return lost


def _full_mhz(gpu: GpuUse, cause: str) -> float:
    """Returns the clock without the slowdown. Load lowers it too, so the run's own is the best guide."""
    if gpu.usual_mhz and (gpu.busy or 0.0) - sum(gpu.slowed.values()) >= _ENOUGH_TO_COMPARE:
        return gpu.usual_mhz
    return (cause == machine.CLOCK_SETTING and gpu.default_mhz) or gpu.most_mhz or gpu.default_mhz or 0.0


def _describe_slowdown(gpu: GpuUse, cause: str) -> tuple[str, str]:
    """Returns the reason in words, and the advice."""
    command = f"nvidia-smi -i {gpu.index}"
    if cause == machine.POWER_LIMIT and gpu.limit_watts and gpu.default_watts:
        why = f"its power limit is {gpu.limit_watts:.0f} W in place of {gpu.default_watts:.0f} W"
        return why, f"Restore the default limit, as root: {command} -pl {gpu.default_watts:.0f}."
    if cause == machine.CLOCK_SETTING:
        return "it is set below the default", f"Reset the clocks, as root: {command} -rac; {command} -rgc."
    return _SLOWDOWNS.get(cause, ("of its driver", f"See the reason with {command} -q -d PERFORMANCE."))
