"""For ``mldiag plan check``, which runs this with a pipeline's file and a file to write its tasks to."""

from __future__ import annotations

import dataclasses
import json
import runpy
import sys
from pathlib import Path
from typing import Any

import yaml

from mldiag_kfp.pipeline_ir import pipeline_tasks


def _defined(file: Path) -> list[dict[str, Any]]:
    from mldiag_kfp import compat

    sys.path.insert(0, str(file.parent))
    found = runpy.run_path(str(file)).values()
    return [compat.compiled(each) for each in found if compat.is_component(each) and compat.is_pipeline(each)]


def _compiled(file: Path) -> list[dict[str, Any]]:
    try:
        document = next(yaml.safe_load_all(file.read_bytes()), None)
    except yaml.YAMLError as error:
        sys.exit(f"It is not valid YAML: {error}")
    # A Kubernetes manifest or a Vertex AI job holds the pipeline inside.
    for key in ("spec", "pipelineSpec"):
        document = document.get(key, document) if isinstance(document, dict) else document
    if not isinstance(document, dict) or "deploymentSpec" not in document:
        sys.exit("It is not a pipeline that kfp 2 compiled.")
    return [document]


def main(file: str, answer: str) -> None:
    pipelines = _defined(Path(file)) if file.endswith(".py") else _compiled(Path(file))
    found = {
        pipeline["pipelineInfo"]["name"]: [dataclasses.asdict(task) for task in pipeline_tasks(pipeline)]
        for pipeline in pipelines
    }
    Path(answer).write_text(json.dumps(found), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
