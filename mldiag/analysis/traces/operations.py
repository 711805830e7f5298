"""Classifies the trace events of JAX, TensorFlow and PyTorch, and names them alike from run to run."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from mldiag.analysis.traces.conversion import (
    ANNOTATION,
    CATEGORY_STAT,
    DATA_LOADER,
    FRAME,
    LAUNCHER_STAT,
    OPERATION,
)
from mldiag.analysis.traces.xplane import EventType, Stats
from mldiag.model.trace_summary import Kind


class Work(NamedTuple):
    """An operation's stable name and its kind, such as compute or communication."""

    name: str
    kind: Kind


_LONGEST_NAME = 200
_TORCH_COLLECTIVE = re.compile(
    r"(gloo|nccl|xccl|mpi|ucc|hccl):|_?c10d(_functional\w*)?::|record_param_comms$|symm_mem::"
)
_COLLECTIVE_KERNEL = re.compile(r"(void )?(nccl|rccl|msccl)|Memcpy ?P(to|2)P", re.IGNORECASE)
_HOST_COPY = re.compile(r"Memcpy ?(H(to|2)D|D(to|2)H)", re.IGNORECASE)
# XLA names an instruction for its opcode, or for the JAX primitive that it came from.
_XLA_COLLECTIVE = re.compile(
    r"(ragged.)?(all.reduce|all.gather|all.to.all|reduce.scatter|collective.|p(sum|max|min|permute|broadcast)"
    r"(\b|_)|p?(send|recv)\b)"
)
_XLA_CONTROL_FLOW = re.compile(r"(.*/)?(while|conditional|cond|call)$")
_XLA_NUMBERING = re.compile(r"\.(\d+|clone|remat\d*)(?=\.|$)")
_KERNEL_NUMBERING = re.compile(r"(_+\d+)+$")
_TF_OPERATION = re.compile(r"[A-Za-z0-9.][\w./>-]*:([A-Z_]\w*)|EagerLocalExecute: (?!__)(\w+)")
_TF_INPUT = re.compile(r"(MultiDevice)?IteratorGetNext")
_TF_COLLECTIVE = re.compile(r"Collective|Nccl|Horovod|DTensorAll")
# These only run other operations, which have their own events, often on other threads.
_TF_CONTAINER = re.compile(r"(Stateful)?PartitionedCall|(Stateless)?(While|If|Case)|_XlaRun|XlaLaunch")
_LINE_NUMBER = re.compile(r"(?<=\S)(\(\d+\):|:\d+) ")
# A call that had not returned when the capture ended shows only by its first parts.
_DISPATCH = ("PjitFunction", "ParseArguments", "EagerExecute", "EagerCopyToDevice", "ValidateInputType")


def on_host(event: EventType) -> Work | None:
    """Classifies a host event by its type alone. XLA's events need their stats: see ``of_xla``."""
    name, category = event.display_name or event.name, dict(event.stats).get(CATEGORY_STAT)
    if category == FRAME or (category is None and event.name.startswith("$")):
        return _work(_LINE_NUMBER.sub(": ", name.removeprefix("$"), count=1), "python")
    if category in (OPERATION, ANNOTATION):
        if name.startswith(DATA_LOADER):
            return Work("DataLoader", "input")
        if _TORCH_COLLECTIVE.match(name):
            return _work(name, "communication")
        return _work(name, "compute") if category == OPERATION else None
    if _TF_INPUT.match(event.name):
        return Work("IteratorGetNext", "input")
    found = _TF_OPERATION.fullmatch(event.name)
    return _of_tensorflow(found[1] or found[2]) if found and category is None else None


def on_gpu(kernel: str, stats: Stats) -> Work | None:
    """Classifies a GPU kernel. It counts for the operation that launched it, if the trace names one."""
    if "correlation_id" not in stats:
        return None
    if _HOST_COPY.match(kernel) or _COLLECTIVE_KERNEL.match(kernel):
        kind: Kind = "copy" if _HOST_COPY.match(kernel) else "communication"
        return _work(kernel.partition("(")[0].strip(), kind)
    if LAUNCHER_STAT in stats:
        return _work(str(stats[LAUNCHER_STAT]), "compute")
    if "hlo_op" in stats:
        instruction = str(stats["hlo_op"]).rpartition("::")[2]
        if instruction.startswith("command_buffer"):  # a CUDA graph, which may hold the whole step
            instruction = _KERNEL_NUMBERING.sub("", kernel)
        return of_xla(instruction, str(stats.get("hlo_module", "")))
    found = _TF_OPERATION.fullmatch(str(stats.get("tf_op", "")))
    return _work(found[1] if found and found[1] else kernel, "compute")


def on_tpu(event: EventType) -> Work:
    """Classifies a TPU event, whose name is an instruction such as ``%fusion.3 = f32[8] fusion(...)``."""
    work = of_xla((event.display_name or event.name).partition(" = ")[0].lstrip("%"), "")
    category = str(dict(event.stats).get("hlo_category", ""))
    if "infeed" in (category, work.name):
        return Work(work.name, "input")
    return Work(work.name, "communication") if _XLA_COLLECTIVE.match(category) else work


@functools.lru_cache(maxsize=100_000)
def of_xla(instruction: str, module: str) -> Work:
    """Classifies an XLA instruction. Its numbers are dropped, as any edit of the program changes them."""
    name, module = _XLA_NUMBERING.sub("", instruction), re.sub(r"(\(\d+\)|[._]\d+)+$", "", module)
    kind: Kind = "communication" if _XLA_COLLECTIVE.match(name) else "compute"
    return _work(f"{module}/{name}" if module else name, kind)


def is_control_flow(work: Work) -> bool:
    return bool(_XLA_CONTROL_FLOW.match(work.name))


def is_dispatch(event: EventType) -> bool:
    """Returns whether the host starts work with this event."""
    return event.name.startswith(_DISPATCH) or dict(event.stats).get(CATEGORY_STAT) == OPERATION


def is_prefetch_thread(thread: str) -> bool:
    """Returns whether tf.data prepares later batches on this thread, for which nothing waits yet."""
    return thread.startswith("tf_data") and not thread.startswith("tf_data_iterator_get_next")


def _of_tensorflow(kind: str) -> Work | None:
    if _TF_CONTAINER.fullmatch(kind):
        return None
    if _TF_INPUT.match(kind):
        return Work("IteratorGetNext", "input")
    return _work(kind, "communication" if _TF_COLLECTIVE.match(kind) else "compute")


def _work(name: str, kind: Kind) -> Work:
    return Work(name[:_LONGEST_NAME], kind)
