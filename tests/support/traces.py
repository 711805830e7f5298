"""Reads captures with XProf's own reader."""

from pathlib import Path


def _events(folder):
    from xprof.profile_data import ProfileData

    (path,) = Path(folder).glob("*.xplane.pb")
    profile = ProfileData.from_file(str(path))
    for plane in profile.planes:
        for line in plane.lines:
            for event in line.events:
                yield event.name, dict(event.stats)


def executions(folder, function):
    """How many times the device ran the jitted function."""
    return len(
        {stats["run_id"] for _, stats in _events(folder) if stats.get("hlo_module") == f"jit_{function}"}
    )


def marked_steps(folder):
    return sorted(int(stats["step_num"]) for name, stats in _events(folder) if name == "train")
