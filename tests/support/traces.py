"""Reads captures with XProf's own reader."""

from collections import Counter
from pathlib import Path


def events(folder, stem="*"):
    from xprof.profile_data import ProfileData

    (path,) = Path(folder).glob(f"{stem}.xplane.pb")
    profile = ProfileData.from_file(str(path))
    for plane in profile.planes:
        for line in plane.lines:
            for event in line.events:
                yield event.name, dict(event.stats)


def executions(folder, function):
    """How many times the device ran the jitted function."""
    operations = [stats for _, stats in events(folder) if stats.get("hlo_module") == f"jit_{function}"]
    if all("run_id" in stats for stats in operations):
        return len({stats["run_id"] for stats in operations})
    # The JAX of Python 3.10 does not number them. An operation outside any loop runs once in each.
    return min(Counter(stats["hlo_op"] for stats in operations).values())


def marked_steps(folder):
    return sorted(int(stats["step_num"]) for name, stats in events(folder) if name == "train")
