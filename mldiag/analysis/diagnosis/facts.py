"""Infers a failure's cause from what is known besides the log: the exit, alerts and measurements."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field

from mldiag.analysis.diagnosis.incidents import LogIncidents
from mldiag.analysis.diagnosis.series import HostMeasurements
from mldiag.model import alerts, causes
from mldiag.model.causes import Verdict, verdict_of
from mldiag.model.quantities import describe_bytes
from mldiag.model.states import signal_name
from mldiag.store.formats.records import Event

_NEARLY_FULL = 0.9


@dataclass(frozen=True)
class Facts:
    """What is known about a failure apart from its log."""

    exit_code: int | None = None  # 128 + N or -N for a signal
    stopped_by: str | None = None  # the signal that asked the job to stop
    vanished: bool = False  # the job disappeared without an exit code
    step: int | None = None
    ranks: Sequence[int] = ()
    events: Sequence[Event] = ()
    series: HostMeasurements = field(default_factory=HostMeasurements)

    @property
    def signal(self) -> str | None:
        code = self.exit_code or 0
        number = -code if code < 0 else 256 - code if code > 224 else code - 128  # as sys.exit(-9) leaves it
        return signal_name(number) if 0 < number < signal.NSIG and code != 255 else None


def measured_verdict(facts: Facts, from_log: Verdict, log: LogIncidents) -> Verdict | None:
    """Return the verdict that alerts and measurements give, if it is stronger than the log's."""
    history, weight = facts.series.history, from_log.weight
    sigkill = facts.signal == "SIGKILL" or facts.vanished
    stopped = from_log.cause in ("timeout", "cancelled", "hang")
    stopped_by_agent = any(event.kind == alerts.STOPPED for event in facts.events)
    # The cgroup may be shared, so its count does not outweigh an error of the job's own.
    if (kills := history.recent_oom_kills()) and (
        sigkill or (weight < causes.ERROR and not facts.stopped_by) or from_log.cause == "host_oom"
    ):
        evidence = f"The kernel killed {kills} of the cgroup's processes for lack of memory (oom_kill)."
        return verdict_of("host_oom", [evidence], causes.CAUSE)
    hang = _unresolved_hang(facts.events)
    if hang and (stopped or stopped_by_agent or (weight < causes.ERROR and from_log.cause != "host_oom")):
        verdict = verdict_of("hang", [hang.message], causes.EFFECT if hang.rank is None else causes.ERROR)
        return dataclasses.replace(verdict, rank=hang.rank)
    diverged = facts.series.losses.ongoing
    stopped_for_loss = diverged and stopped_by_agent
    ended_itself = not (sigkill or facts.signal == "SIGTERM" or facts.stopped_by)
    unexplained = weight < causes.EFFECT or (from_log.cause == "user_code" and weight < causes.CAUSE)
    if stopped_for_loss or (ended_itself and unexplained and (diverged or log.diverged)):
        evidence = diverged.message if diverged else log.diverged.text if log.diverged else ""
        verdict = verdict_of("numerical", [evidence], causes.CAUSE if stopped_for_loss else causes.ERROR)
        return dataclasses.replace(verdict, rank=diverged.rank if diverged else None)
    if sigkill and weight < causes.ERROR and (pressure := history.pressure_at_the_end()) > _NEARLY_FULL:
        ended = "stopped reporting" if facts.vanished else "was killed"
        evidence = f"Memory was {pressure:.0%} full when the job {ended}."
        return verdict_of("host_oom", [evidence], causes.ERROR, "The job most likely ran out of memory")
    for name, cause in (("shm", "shared_memory"), ("disk", "disk_full")):
        space = history.space(name)
        full = space and min(each.limit - each.used for each in space[-3:]) < min(2**20, space[-1].limit / 50)
        if full and max(each.used for each in space[-3:]) > space[0].used and weight < causes.CAUSE:
            evidence = f"All {describe_bytes(space[-1].limit)} were in use when the job ended."
            return verdict_of(cause, [evidence], causes.ERROR)
    return None


def _unresolved_hang(events: Sequence[Event]) -> Event | None:
    last = next((event for event in reversed(events) if event.kind in (alerts.HANG, alerts.RESUMED)), None)
    return last if last and last.kind == alerts.HANG else None
