"""Lists what changed between two runs: hardware, packages, code, flags, config and command."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mldiag.analysis.performance.configs import changed_settings
from mldiag.analysis.performance.rates import accelerators
from mldiag.model.config_sources import flat_settings
from mldiag.model.terminal_text import shorten
from mldiag.store.formats.records import Info

# Those that most often decide speed come first.
_FRAMEWORKS = ("jax", "torch", "tensorflow", "libtpu", "keras", "flax", "transformers", "lightning", "triton")
OPTION = re.compile(r"--[\w.-]+ [^-\s]\S*|\S+")
_MAX_VALUE = 80
_VARYING_FLAGS = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "TPU_WORKER_HOSTNAMES", "TPU_WORKER_ID")


@dataclass(frozen=True)
class SetupChange:
    """One difference between two runs' set-ups. None means that the run did not have it."""

    kind: str  # "hardware", "package", "commit", "image", "flag", "config" or "command"
    name: str
    base: str | None
    run: str | None

    def __str__(self) -> str:
        label = f"{self.kind} {self.name}" if self.kind in ("config", "flag") else self.name
        before, after = (shorten(value or "", _MAX_VALUE) for value in (self.base, self.run))
        if self.base is None or self.run is None:
            return f"{label} added ({after})" if self.base is None else f"{label} removed ({before})"
        return f"{label} {before} → {after}"


def changes_between(base: Info, run: Info) -> list[SetupChange]:
    """Return the differences, ignoring any kind that one run ended too early to record."""
    before, after = _setup(base), _setup(run)
    changes = [
        SetupChange(kind, name, before[kind].get(name), after[kind].get(name))
        for kind in before
        if kind in after
        for name in sorted({*before[kind], *after[kind]}, key=lambda n: (not n.startswith(_FRAMEWORKS), n))
        if before[kind].get(name) != after[kind].get(name)
    ]
    changes = [c for c in changes if c.kind != "hardware" or None not in (c.base, c.run)]
    changes += [SetupChange("config", *each) for each in changed_settings(base, run)]
    return changes + _command_changes(base.environment.get("command"), run.environment.get("command"))


def summarize_changes(changes: Sequence[SetupChange], most: int) -> list[str]:
    """Describe up to ``most`` changes, taking the kinds in turn so that packages do not hide a commit."""
    kinds = [list(group) for _, group in itertools.groupby(changes, lambda change: change.kind)]
    turns = [change for turn in itertools.zip_longest(*kinds) for change in turn if change]
    return [*map(str, turns[:most]), *[f"{len(turns) - most} more"][: len(turns) > most]]


def _setup(info: Info) -> dict[str, dict[str, str]]:
    found = info.environment
    host, git, python = (found.get(key) or {} for key in ("host", "git", "python"))
    devices, memory = Counter(accelerators(found)), host.get("memory_bytes")
    hardware = {
        "devices": ", ".join(f"{count} x {name}" for name, count in devices.items()) or "none",
        "processor": host.get("processor"),
        "CPUs": host.get("cpus"),
        "CPU limit": host.get("cpu_limit") and f"{host['cpu_limit']:g}",
        # Machines of one type differ by a few pages.
        "memory": memory and f"{float(format(memory / 2**30, '.2g')):g} GiB",
    }
    drivers = [("GPU driver", each["driver"]) for each in found.get("devices") or () if "driver" in each]
    flags = {key: value for key, value in (found.get("flags") or {}).items() if key not in _VARYING_FLAGS}
    facts: dict[str, Any] = {
        "hardware": host and {name: value for name, value in hardware.items() if value},
        "package": found.get("packages")
        and {**found["packages"], "python": python.get("version"), **dict(drivers)},
        "commit": git and {"commit": git["commit"][:12] + (" with changes" if git.get("dirty") else "")},
        "image": found.get("image") and {"image": found["image"]},
    }
    facts = {kind: each for kind, each in facts.items() if each} | ({"flag": flags} if host else {})
    return {kind: dict(flat_settings(each)) for kind, each in facts.items()}


def _command_changes(base: Sequence[str] | None, run: Sequence[str] | None) -> list[SetupChange]:
    before, after = _options(base), _options(run)
    if not before or not after or before == after:
        return []
    own = (" ".join((one - other).elements()) or None for one, other in ((before, after), (after, before)))
    return [SetupChange("command", "command", *own)]


def _options(command: Sequence[str] | None) -> Counter[str]:
    """Count a command's words and flag-value pairs, without the script and the JSON that KFP adds."""
    plain = (argument for argument in command or () if "\n" not in argument and argument[:1] != "{")
    return Counter(OPTION.findall(" ".join(plain)))
