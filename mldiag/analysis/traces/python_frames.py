"""Tells the user's functions from those of libraries, by the names that traces give to Python frames."""

from __future__ import annotations

import re
import sys

from mldiag.model.step_parts import Place

# In nanoseconds. Shorter calls are most of a trace, and their time may as well count for their caller.
SHORTEST_LIBRARY_FRAME = 20_000

# PyTorch writes ``torch/optim/sgd.py(106): step``, and XProf ``$sgd.py:106 step``.
_FRAME = re.compile(r"\$?(?P<file>.+?)(?:\((?P<torch>\d{1,9})\):|:(?P<xprof>\d{1,9})) (?P<function>\S+)")
_FRAMEWORKS = frozenset(
    """accelerate apex composer datasets deepspeed diffusers fairscale flax functorch ignite jax jaxlib keras
    lightning lightning_fabric lightning_utilities megatron mldiag optax peft pytorch_lightning ray tensorflow
    timm torch torchaudio torchmetrics torchrec torchvision transformer_engine transformers triton trl
    vllm""".split()  # noqa: SIM905
)
_OTHER_LIBRARIES = frozenset(
    """PIL albumentations boto3 botocore cv2 einops fsspec google h5py librosa matplotlib mlflow numpy
    pandas pyarrow requests scipy sklearn sympy tensorboard tensorboardX tokenizers tqdm urllib3 wandb
    yaml""".split()  # noqa: SIM905
)
# XProf records no folders. Through these files, a script enters JAX, TensorFlow, NumPy or mldiag.
_LIBRARY_FILES = frozenset(
    """api array array_methods base context core dispatch error_handling fromnumeric function_base
    iterator_ops lax lax_numpy linalg numeric ops pjit polymorphic_function profiler pxla reductions
    shape_base source_info_util step_tracker steps tensor_getitem_override trace traceback_util
    traceback_utils tree tree_util ufunc_api""".split()  # noqa: SIM905
)
_INSTALLED = re.compile(r"(?:site|dist)-packages/|/lib/python3[\d.]*/")


def users_place(frame: str) -> Place | None:
    """Returns where a frame's function begins, or None if it is built in or a library's."""
    found = _FRAME.fullmatch(frame)
    if not found or found["file"].startswith(("<frozen", "<string>", "<__array")):
        return None
    file = found["file"]
    top = file.partition("/")[0].removesuffix(".py")
    if _INSTALLED.search(file) or top in _FRAMEWORKS or top in _OTHER_LIBRARIES:
        return None
    if (top in sys.stdlib_module_names and top != "code") or (top.startswith("_") and top != "__main__"):
        return None
    if found["xprof"] and top in _LIBRARY_FILES:
        return None
    return Place(file, int(found["torch"] or found["xprof"]), found["function"])


def is_frameworks(frame: str) -> bool:
    """Returns whether a frame is in the Python code of a framework or a trainer."""
    if frame.startswith("$"):
        return frame[1:].partition(".py:")[0] in _LIBRARY_FILES
    return frame.startswith("nn.Module: ") or _INSTALLED.split(frame)[-1].partition("/")[0] in _FRAMEWORKS


def short_name(frame: str) -> str:
    """Names a library's function briefly, as in ``json.dumps`` or ``sleep``."""
    if found := _FRAME.fullmatch(frame):
        package = _INSTALLED.split(found["file"])[-1].partition("/")[0].removesuffix(".py")
        return found["function"] if package.startswith("<") else f"{package}.{found['function']}"
    built_in = re.match(r"<built-in \w+ (\w+)", frame)
    return built_in[1] if built_in else frame.rpartition(" ")[2]
