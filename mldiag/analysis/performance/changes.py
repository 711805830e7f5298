"""What differs between two runs, besides their figures."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mldiag.analysis.performance.rates import accelerators
from mldiag.model import jsontext
from mldiag.store.formats.records import Info

# Those that most often decide speed come first.
_FRAMEWORKS = ("jax", "torch", "tensorflow", "libtpu", "keras", "flax", "transformers", "lightning", "triton")
_OPTION = re.compile(r"--[\w.-]+ [^-\s]\S*|\S+")
_LONGEST_VALUE = 80
_DAY_TO_DAY_KEY = re.compile(
    r"(^|[._/-])((out|output|log|logging|save|work|run|root|ckpt|checkpoint)s?[._-]?(dir|path|folder)"
    r"|out|output|port|date|timestamp|run[._-]?(id|name))$",
    re.IGNORECASE,
)
_DAY_TO_DAY_FLAGS = (
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
    "TPU_WORKER_HOSTNAMES",
    "TPU_WORKER_ID",
)


@dataclass(frozen=True)
class Change:
    """None stands for a thing that the run did not have."""

    kind: str  # "hardware", "package", "commit", "image", "flag", "config" or "command"
    name: str
    base: str | None
    run: str | None

    def __str__(self) -> str:
        label = f"{self.kind} {self.name}" if self.kind in ("config", "flag") else self.name
        before, after = (_shortened(value) for value in (self.base, self.run))
        if self.base is None or self.run is None:
            return f"{label} added ({after})" if self.base is None else f"{label} removed ({before})"
        return f"{label} {before} → {after}"


def changes_between(base: Info, run: Info) -> list[Change]:
    """What one of the two did not live to record is no change."""
    before, after = _facts(base), _facts(run)
    changes = [
        Change(kind, name, before[kind].get(name), after[kind].get(name))
        for kind in before
        if kind in after
        for name in sorted({*before[kind], *after[kind]}, key=lambda n: (not n.startswith(_FRAMEWORKS), n))
        if before[kind].get(name) != after[kind].get(name)
    ]
    changes = [c for c in changes if c.kind != "hardware" or None not in (c.base, c.run)]
    return changes + _of_command(base.environment.get("command"), run.environment.get("command"))


def in_brief(changes: Sequence[Change], most: int) -> list[str]:
    """Each kind has its turn, so that forty packages do not hide the commit."""
    kinds = [list(group) for _, group in itertools.groupby(changes, lambda change: change.kind)]
    turns = [change for turn in itertools.zip_longest(*kinds) for change in turn if change]
    return [*map(str, turns[:most]), *[f"{len(turns) - most} more"][: len(turns) > most]]


def experiment_settings(config: Mapping[str, Any]) -> dict[str, str]:
    """A config without what differs from one night to the next although the experiment is the same."""
    return {name: value for name, value in _flat(config, "") if not _DAY_TO_DAY_KEY.search(name)}


def _facts(info: Info) -> dict[str, dict[str, str]]:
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
    flags = {
        name: value for name, value in (found.get("flags") or {}).items() if name not in _DAY_TO_DAY_FLAGS
    }
    facts: dict[str, Any] = {
        "hardware": host and {name: value for name, value in hardware.items() if value},
        "package": found.get("packages")
        and {**found["packages"], "python": python.get("version"), **dict(drivers)},
        "commit": git and {"commit": git["commit"][:12] + (" with changes" if git.get("dirty") else "")},
        "image": found.get("image") and {"image": found["image"]},
    }
    facts = {kind: each for kind, each in facts.items() if each} | ({"flag": flags} if host else {})
    return {kind: dict(_flat(each, "")) for kind, each in {**facts, "config": info.config}.items()}


def _flat(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, str) else jsontext.dumps(value)


def _of_command(base: Sequence[str] | None, run: Sequence[str] | None) -> list[Change]:
    before, after = _options(base), _options(run)
    if not before or not after or before == after:
        return []
    own = (" ".join((one - other).elements()) or None for one, other in ((before, after), (after, before)))
    return [Change("command", "command", *own)]


def _options(command: Sequence[str] | None) -> Counter[str]:
    """Its words, and each flag with its value. KFP's arguments also hold a script, and JSON with ids."""
    plain = (argument for argument in command or () if "\n" not in argument and argument[:1] != "{")
    return Counter(_OPTION.findall(" ".join(plain)))


def _shortened(value: str | None) -> str:
    text = "".join(each if each.isprintable() else " " for each in (value or "")[: _LONGEST_VALUE + 1])
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"
