"""Classifies the trace events of JAX, TensorFlow and PyTorch, and names them alike from run to run."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from mldiag.analysis.traces.chrome_spans import ANNOTATION, DATA_LOADER, OPERATION, RUNTIME_CALLS, step_number
from mldiag.analysis.traces.conversion import LAUNCHER_STAT
from mldiag.analysis.traces.python_frames import users_place
from mldiag.analysis.traces.xplane import EventType, Stats
from mldiag.model.step_parts import BACKWARD, COMPILE, COPIES, LAUNCH, OPTIMIZER, SYNC, Place
from mldiag.model.trace_summary import Kind
from mldiag.probe.capture.phase_marks import PHASE_BEGINS, PHASE_ENDS

# Details of work.
FULL_PRECISION, NO_KERNEL, NO_WORKERS = "float32", "no kernel", "no workers"


@dataclass(frozen=True, eq=False)
class Work:
    """An operation's stable name and its kind, such as compute or communication.

    Works are compared by identity, which is quicker, so several may have one name.
    """

    name: str
    kind: Kind
    detail: str = ""  # a constant above, the whole name of a frame, or a copy's direction and memory
    place: Place | None = None  # of a frame in the user's code


class Role(NamedTuple):
    """What an event on the host tells."""

    work: Work | None = None
    activity: str | None = None  # the part of a step that the host is in meanwhile
    dispatches: bool = False  # it starts an operation
    launches: bool = False  # it gives work to a GPU
    is_mark: bool = False  # of a step or a phase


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
_ACTIVITIES = {
    BACKWARD: re.compile(r"autograd::engine::evaluate_function"),
    OPTIMIZER: re.compile(r"Optimizer\.(step|zero_grad)#"),
    COMPILE: re.compile(
        r".*\(dynamo_timed\)$|backend_compile|lower_(sharding|parallel)_|trace_to_jaxpr|PJRT_Client_Compile"
        r"|XlaCompile|tf_function_tracing"
    ),
    SYNC: re.compile(
        r"(cuda|cu|hip)(Stream|Device|Ctx|Event)Synchronize|(cuda|hip)Memcpy(WithStream|DtoH)?$"
        r"|np\.asarray\(jax\.Array\)|.*BlockHostUntil|TFE_TensorHandleResolve"
    ),
    COPIES: re.compile(r"H2D Dispatch|D2H Copy From Staging"),  # XLA's copies to and from its pinned buffers
    LAUNCH: re.compile(rf"{'|'.join(_DISPATCH)}|DevicePut|TFE_Py_|ExecuteReplicated"),
}
_LAUNCH_CALL = re.compile(r"Launch|Memcpy|Memset")
_COPY_MEMORY = re.compile(r"pageable|pinned", re.IGNORECASE)
_NO_KERNEL = re.compile(r"Memcpy|Memset")
# Matrix products and convolutions in float32 that do not use tensor cores, as cuBLAS, CUTLASS, cuDNN and
# AMD's Tensile name them. Those in TensorFloat-32 are "tf32" or "tensorop".
_FULL_PRECISION = re.compile(
    r"(?<![a-z0-9])(?<!fp16_)(sgemm|scudnn|g?cgemm)|f32_f32f32_c?f32|nvjet_(sm\d+_)?sss"
    r"|(grad\w*_engine\w*|convolve_sgemm|winograd\w*|fft2d_\w*)<float"
    r"|^Cijk_[A-Za-z]+_[A-Za-z]+_SB?_(?!MX_)"
)
_FULL_PRECISION_HINTS = ("gemm", "cudnn", "_engine", "fft2d", "Cijk", "nvjet")
_LOWER_PRECISION = re.compile(r"tf32|tensorop|half|bfloat16|fp16|bf16", re.IGNORECASE)


def on_host(name: str, category: str) -> Role:
    """Classifies a host event by its name and Kineto's category. For those of XLA, see ``of_xla``."""
    if name in (PHASE_BEGINS, PHASE_ENDS) or step_number(name) is not None:
        return Role(is_mark=True)
    activity = next((part for part, pattern in _ACTIVITIES.items() if pattern.match(name)), None)
    if category in RUNTIME_CALLS:
        return Role(None, activity or LAUNCH, launches=bool(_LAUNCH_CALL.search(name)))
    work = None if activity == COMPILE else _host_work(name, category)
    return Role(work, activity, category == OPERATION or name.startswith(_DISPATCH))


def _host_work(name: str, category: str) -> Work | None:
    if category in (OPERATION, ANNOTATION):
        if name.startswith(DATA_LOADER):
            return _work("DataLoader", "input", NO_WORKERS if "_SingleProcess" in name else "")
        if _TORCH_COLLECTIVE.match(name):
            return _work(name, "communication")
        return _work(name, "compute") if category == OPERATION else None
    if _TF_INPUT.match(name):
        return _work("IteratorGetNext", "input")
    found = _TF_OPERATION.fullmatch(name)
    return _of_tensorflow(found[1] or found[2]) if found and not category else None


def of_frame(frame: str) -> Work:
    name = _LINE_NUMBER.sub(": ", frame.removeprefix("$"), count=1)
    return Work(name[:_LONGEST_NAME], "python", frame, users_place(frame))


def framework_of(event: str) -> str | None:
    """Returns the framework that a host event of an XPlane trace gives away, if any."""
    if event.startswith(("PjitFunction", "PJRT_", "PjRt", "CommonPjRt")):
        return "jax"
    return "tensorflow" if event.startswith(("Eager", "TFE_", "ExecutorState")) else None


def of_kernel(kernel: str, operation: str | None, memory: str = "") -> Work:
    """Classifies a GPU's kernel or copy. A kernel counts for the operation that launched it, if known."""
    short = kernel.partition("(")[0].strip()
    if copy := _HOST_COPY.match(kernel):
        direction = "to device" if copy[1][0] in "Hh" else "to host"
        found = _COPY_MEMORY.search(kernel + memory)
        return _work(short, "copy", f"{direction},{found[0].lower() if found else ''}")
    if _COLLECTIVE_KERNEL.match(kernel):
        return _work(short, "communication")
    return _work(operation or kernel, "compute", _kernel_detail(kernel))


def on_gpu(kernel: str, stats: Stats) -> Work:
    """Classifies a GPU's event in XProf's format."""
    if LAUNCHER_STAT in stats or _HOST_COPY.match(kernel) or _COLLECTIVE_KERNEL.match(kernel):
        return of_kernel(kernel, str(stats.get(LAUNCHER_STAT, "")), str(stats.get("memcpy_details", "")))
    if "hlo_op" in stats:
        instruction = str(stats["hlo_op"]).rpartition("::")[2]
        if instruction.startswith("command_buffer"):  # a CUDA graph, which may hold the whole step
            instruction = _KERNEL_NUMBERING.sub("", kernel)
        work = of_xla(instruction, str(stats.get("hlo_module", "")))
        return _work(work.name, work.kind, _kernel_detail(kernel))
    found = _TF_OPERATION.fullmatch(str(stats.get("tf_op", "")))
    return of_kernel(kernel, found and found[1])


@functools.lru_cache(maxsize=10_000)
def _kernel_detail(kernel: str) -> str:
    if _NO_KERNEL.match(kernel):
        return NO_KERNEL
    # The hints spare most kernels, whose names are long, a slower search.
    is_full = any(hint in kernel for hint in _FULL_PRECISION_HINTS) and _FULL_PRECISION.search(kernel)
    return FULL_PRECISION if is_full and not _LOWER_PRECISION.search(kernel) else ""


def on_tpu(event: EventType) -> Work:
    """Classifies a TPU event, whose name is an instruction such as ``%fusion.3 = f32[8] fusion(...)``."""
    work = of_xla((event.display_name or event.name).partition(" = ")[0].lstrip("%"), "")
    category = str(dict(event.stats).get("hlo_category", ""))
    if "infeed" in (category, work.name):
        return _work(work.name, "input")
    return _work(work.name, "communication") if _XLA_COLLECTIVE.match(category) else work


@functools.lru_cache(maxsize=100_000)
def of_xla(instruction: str, module: str) -> Work:
    """Classifies an XLA instruction. Its numbers are dropped, as any edit of the program changes them."""
    name, module = _XLA_NUMBERING.sub("", instruction), re.sub(r"(\(\d+\)|[._]\d+)+$", "", module)
    kind: Kind = "communication" if _XLA_COLLECTIVE.match(name) else "compute"
    return _work(f"{module}/{name}" if module else name, kind)


def is_control_flow(work: Work) -> bool:
    return bool(_XLA_CONTROL_FLOW.match(work.name))


def is_prefetch_thread(thread: str) -> bool:
    """Returns whether tf.data prepares later batches on this thread, for which nothing waits yet."""
    return thread.startswith("tf_data") and not thread.startswith("tf_data_iterator_get_next")


def _of_tensorflow(kind: str) -> Work | None:
    if _TF_CONTAINER.fullmatch(kind):
        return None
    if _TF_INPUT.match(kind):
        return _work("IteratorGetNext", "input")
    return _work(kind, "communication" if _TF_COLLECTIVE.match(kind) else "compute")


@functools.lru_cache(maxsize=100_000)
def _work(name: str, kind: Kind, detail: str = "") -> Work:
    return Work(name[:_LONGEST_NAME], kind, detail)
