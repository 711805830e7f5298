"""Uses the ready-made components. `python components_pipeline.py pipeline.yaml` compiles the pipeline."""

import sys

from kfp import compiler, dsl

from mldiag_kfp.components import tensorboard, training

COMMANDS = [f"python train.py --lr {rate} --out $OUTPUT_DIR" for rate in (0.1, 0.01)]


@dsl.pipeline
def two_rates(image: str, install_from: str = ""):
    board = tensorboard(pipeline_run=dsl.PIPELINE_JOB_ID_PLACEHOLDER, image=image, install_from=install_from)
    with dsl.ExitHandler(board), dsl.ParallelFor(COMMANDS) as command:
        training(
            image=image,
            command=command,
            profile="100-110",
            install_from=install_from,
        )


if __name__ == "__main__":
    compiler.Compiler().compile(two_rates, sys.argv[1])
