"""What the rules about machines share: they apply a check to each host, and report it once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from mldiag.analysis.findings.measurements import HostUse, Measurements
from mldiag.model.findings import Finding
from mldiag.model.step_parts import RankTime
from mldiag.model.wording import listed

Check = Callable[[HostUse, Sequence[RankTime]], Finding | None]

_MOST_NAMES = 3


def on_worst_host(measurements: Measurements, check: Check) -> list[Finding]:
    """Returns the finding of the host on which ``check`` gives the largest share, if it gives any."""
    hosts, found = measurements.hosts, []
    for host in hosts:
        times = [time for time in measurements.ranks if time.rank in host.ranks or len(hosts) == 1]
        if finding := check(host, times):
            found.append((host, dataclasses.replace(finding, source="machine")))
    if len(hosts) == 1 or not found:
        return [finding for _, finding in found]
    (host, worst), *rest = sorted(found, key=lambda pair: -(pair[1].share or 0.0))
    names = [each.name for each, _ in rest]
    if len(names) > _MOST_NAMES + 1:
        names[_MOST_NAMES:] = [f"{len(names) - _MOST_NAMES} more hosts"]
    others = [f"The same was found on {listed(names)}."] if names else []
    return [
        dataclasses.replace(
            worst,
            summary=f"{worst.summary.removesuffix('.')}, on {host.name}.",
            rank=host.ranks[0] if len(host.ranks) == 1 and not rest else None,
            evidence=[*worst.evidence, *others],
        )
    ]
