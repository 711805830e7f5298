"""What is known of a failure beside its log, and the verdict that follows from that."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field

from mldiag.analysis.diagnosis.incidents import IncidentReader
from mldiag.analysis.diagnosis.series import Series
from mldiag.model import alerts, causes
from mldiag.model.causes import Verdict, verdict_of
from mldiag.model.quantities import describe_bytes
from mldiag.model.states import signal_name
from mldiag.store.formats.records import Event

_NEARLY_FULL = 0.9


@dataclass(frozen=True)
class Facts:
    """What is known of a failure beside its log."""

    exit_code: int | None = None  # 128 + N or -N for a signal
    stopped_by: str | None = None  # the signal that asked it to stop
    vanished: bool = False  # nobody saw its end
    step: int | None = None
    ranks: Sequence[int] = ()
    events: Sequence[Event] = ()
    series: Series = field(default_factory=Series)

    @property
    def signal(self) -> str | None:
        code = self.exit_code or 0
        number = -code if code < 0 else 256 - code if code > 224 else code - 128  # as sys.exit(-9) leaves it
        return signal_name(number) if 0 < number < signal.NSIG and code != 255 else None


def measured_verdict(facts: Facts, of_log: Verdict, reading: IncidentReader) -> Verdict | None:
    """Where they say more than the log does."""
    history, weight = facts.series.history, of_log.weight
    sigkill = facts.signal == "SIGKILL" or facts.vanished
    stopped = of_log.cause in ("timeout", "cancelled", "hang")
    we_stopped_it = any(event.kind == alerts.STOPPED for event in facts.events)
    # The cgroup may be shared, so its count does not outweigh an error of the job's own.
    if (kills := history.recent_oom_kills()) and (
        sigkill or (weight < causes.ERROR and not facts.stopped_by) or of_log.cause == "host_oom"
    ):
        told = f"The kernel killed {kills} of the cgroup's processes for lack of memory (oom_kill)."
        return verdict_of("host_oom", [told], causes.CAUSE)
    hang = _standing_hang(facts.events)
    if hang and (stopped or we_stopped_it or (weight < causes.ERROR and of_log.cause != "host_oom")):
        verdict = verdict_of("hang", [hang.message], causes.EFFECT if hang.rank is None else causes.ERROR)
        return dataclasses.replace(verdict, rank=hang.rank)
    diverged = facts.series.losses.standing
    stopped_for_it = diverged and we_stopped_it
    ended_itself = not (sigkill or facts.signal == "SIGTERM" or facts.stopped_by)
    unexplained = weight < causes.EFFECT or (of_log.cause == "user_code" and weight < causes.CAUSE)
    if stopped_for_it or (ended_itself and unexplained and (diverged or reading.diverged)):
        told = diverged.message if diverged else reading.diverged.text if reading.diverged else ""
        verdict = verdict_of("numerical", [told], causes.CAUSE if stopped_for_it else causes.ERROR)
        return dataclasses.replace(verdict, rank=diverged.rank if diverged else None)
    if sigkill and weight < causes.ERROR and (pressure := history.pressure_at_the_end()) > _NEARLY_FULL:
        ended = "fell silent" if facts.vanished else "was killed"
        told = f"Memory was {pressure:.0%} full when the job {ended}."
        return verdict_of("host_oom", [told], causes.ERROR, "The job most likely ran out of memory")
    for name, cause in (("shm", "shared_memory"), ("disk", "disk_full")):
        space = history.space(name)
        full = space and min(each.limit - each.used for each in space[-3:]) < min(2**20, space[-1].limit / 50)
        if full and max(each.used for each in space[-3:]) > space[0].used and weight < causes.CAUSE:
            told = f"All {describe_bytes(space[-1].limit)} were in use when the job ended."
            return verdict_of(cause, [told], causes.ERROR)
    return None


def _standing_hang(events: Sequence[Event]) -> Event | None:
    last = next((event for event in reversed(events) if event.kind in (alerts.HANG, alerts.RESUMED)), None)
    return last if last and last.kind == alerts.HANG else None
