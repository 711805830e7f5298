"""Lists a pipeline's tasks. ``mldiag plan check`` runs this with a pipeline's file and an output file."""

from __future__ import annotations

import dataclasses
import json
import runpy
import sys
from pathlib import Path
from typing import Any

import yaml

from mldiag_kfp.compile_time.pipeline_ir import pipeline_tasks


def _from_source(file: Path) -> list[dict[str, Any]]:
    from mldiag_kfp.compile_time import kfp_internals

    sys.path.insert(0, str(file.parent))
    found = runpy.run_path(str(file)).values()
    return [
        kfp_internals.compiled(each)
        for each in found
        if kfp_internals.is_component(each) and kfp_internals.is_pipeline(each)
    ]


def _from_yaml(file: Path) -> list[dict[str, Any]]:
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


def main(file: str, output: str) -> None:
    pipelines = _from_source(Path(file)) if file.endswith(".py") else _from_yaml(Path(file))
    found = {
        pipeline["pipelineInfo"]["name"]: [dataclasses.asdict(task) for task in pipeline_tasks(pipeline)]
        for pipeline in pipelines
    }
    Path(output).write_text(json.dumps(found), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
