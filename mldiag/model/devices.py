"""Works out which of a host's GPUs a job can use, as CUDA does from ``CUDA_VISIBLE_DEVICES``."""

from __future__ import annotations

import re
from typing import Any, Mapping, Sequence


def choose_visible(text: str, devices: Sequence[Sequence[str]], numbered: int) -> list[int]:
    """Return the positions in ``devices`` that ``text`` names, up to its first invalid entry.

    Each device is given as its UUIDs, of which a unique prefix is enough. The first ``numbered`` devices can
    also be named by their positions.
    """
    chosen: list[int] = []
    for word in map(str.strip, text.lower().split(",")):
        if word.startswith(("gpu-", "mig-")):
            named = [at for at, ids in enumerate(devices) if any(i.lower().startswith(word) for i in ids)]
        else:
            number = re.match(r"\+?[0-9]{1,9}", word)
            named = [int(number[0])] if number and int(number[0]) < numbered else []
        if len(named) != 1:
            break
        if named[0] in chosen:
            return []  # CUDA refuses the whole list
        chosen += named
    return chosen


def job_devices(environment: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The accelerators in a run's environment that its job could use."""
    devices = [device for device in environment.get("devices") or () if device.get("kind") != "cpu"]
    visible = (environment.get("flags") or {}).get("CUDA_VISIBLE_DEVICES")
    # Those with a UUID were chosen as the job ran. Older runs list all of the host's.
    if visible is None or any(device.get("kind") != "gpu" or "uuid" in device for device in devices):
        return devices
    if re.search("gpu-|mig-", visible, re.IGNORECASE) or not all("index" in device for device in devices):
        # The record shows only how many devices were visible, not which.
        count = sum(word.strip() not in ("", "-1") for word in visible.split(","))
        return [{key: device[key] for key in device if key != "index"} for device in devices[:count]]
    return [devices[at] for at in choose_visible(visible, [()] * len(devices), len(devices))]


def other_gpus(environment: Mapping[str, Any]) -> set[int]:
    """The indexes of GPUs that an older run measured, though its job could not use them."""
    own = [device.get("index") for device in job_devices(environment)]
    listed = {each.get("index") for each in environment.get("devices") or () if each.get("kind") == "gpu"}
    return set() if None in own else listed - {None, *own}
