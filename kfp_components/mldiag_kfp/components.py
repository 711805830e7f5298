"""Ready-made components. Run as a program with a folder, it compiles them to YAML there.

KFP needs their annotations to be evaluated.
"""

import sys
from typing import Any, Optional

from kfp import compiler, dsl
from kfp.dsl import Artifact, Markdown, Output

from mldiag.remote import bootstrap
from mldiag_kfp.command import BOARD
from mldiag_kfp.options import Options
from mldiag_kfp.vertex_component import vertex_job
from mldiag_kfp.wrapping import with_options

__all__ = ["tensorboard", "training", "vertex_job"]

_OPTIONS = Options(from_inputs=True)
_IMAGE = "{{$.inputs.parameters['image']}}"
_WITHOUT_MLDIAG = """mkdir -p "$4" "${5%/*}" "${6%/*}"
echo 'There is no TensorBoard. The log says why.' >"$5"
echo '{"outputs": []}' >"$6"
"""


def mldiag_training(
    image: str,
    command: str,
    output: Output[Artifact],
    profile: str = "",
    profile_ranks: str = "",
    profile_options: str = "",
    run_config: Optional[dict] = None,  # type: ignore[type-arg]  # noqa: UP045
    summary_dir: str = "",
    stop_on: str = "",
    store: str = "",
    console_url: str = "",
    install_from: str = "",
) -> Any:
    """Runs a training command in any image that has sh, and records it as a run.

    Args:
        image: The container image.
        command: A shell command. What it writes to $OUTPUT_DIR becomes the output.
        profile: The steps to capture, such as 100-110.
        profile_ranks: 0 (the default), all, or a list.
        profile_options: Such as memory,shapes.
        run_config: Stored as the run's config.
        summary_dir: Where the command writes its own TensorBoard summaries.
        stop_on: hang, non_finite_loss or both.
        store: By default, a folder under the pipeline root.
        console_url: Where the links lead.
        install_from: A wheel or git URL of mldiag, if the image lacks it.
    """
    script = 'mkdir -p "$0" && OUTPUT_DIR=$0 exec sh -c "$1"'
    return dsl.ContainerSpec(image=_IMAGE, command=["sh", "-c", script], args=[output.path, command])


def mldiag_tensorboard(
    pipeline_run: str,
    logs: Output[Artifact],
    summary: Output[Markdown],
    mlpipeline_ui_metadata: Output[Artifact],
    image: str = "python:3.11",
    profiles: bool = False,
    tensorboard_image: str = "",
    store: str = "",
    console_url: str = "",
    install_from: str = "",
) -> Any:
    """Gathers the runs of this pipeline run for one TensorBoard. Use it last, or as an exit handler.

    Args:
        pipeline_run: Pass dsl.PIPELINE_JOB_ID_PLACEHOLDER, so that the step is never served from the cache.
        image: One that has mldiag, or Python to install it with.
        profiles: Also copy the profiles, which are large.
        tensorboard_image: The image that KFP's TensorBoard button starts.
        store: That of the steps. By default, a folder under the pipeline root.
        console_url: Where the links lead.
        install_from: A wheel or git URL of mldiag, if the image lacks it.
    """
    start = ["sh", "-c", bootstrap.script(BOARD, _WITHOUT_MLDIAG), "mldiag-board", bootstrap.installer()]
    outputs = [logs.path, summary.path, mlpipeline_ui_metadata.path]
    return dsl.ContainerSpec(
        image=_IMAGE, command=start, args=[_OPTIONS.encode(), logs.uri, "{{$}}", *outputs]
    )


for _function in (mldiag_training, mldiag_tensorboard):
    del _function.__annotations__["return"]  # KFP would take it for an output
training = with_options(dsl.container_component(mldiag_training), _OPTIONS, None, None)
tensorboard = dsl.container_component(mldiag_tensorboard)

if __name__ == "__main__":
    for _name in __all__:
        compiler.Compiler().compile(globals()[_name], f"{sys.argv[1]}/{_name}.yaml")
