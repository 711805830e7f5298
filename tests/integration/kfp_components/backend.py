"""Runs one compiled step by the rules of KFP's own back end, which are stricter than the local runner's.

The rules follow the driver and launcher in kubeflow/pipelines 2.17, under backend/src/v2. A step from a
YAML file needs no kfp.
"""

import json
import re
import uuid
from pathlib import Path

import yaml

RUN = "0b1c2d3e-1111-4222-8333-444455556666"
ADDED = {"mldiag_metrics", "mldiag_summary", "mlpipeline_ui_metadata"}
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def compiled(target, folder):
    """Return the documents of the YAML file that a user would upload."""
    if isinstance(target, Path):
        return list(yaml.load_all(target.read_text(), _LOADER))
    from kfp import compiler

    path = folder / f"{uuid.uuid4()}.yaml"
    compiler.Compiler().compile(target, str(path))
    return list(yaml.load_all(path.read_text(), _LOADER))


def containers(pipeline):
    executors = pipeline["deploymentSpec"]["executors"]
    return {label[5:]: each["container"] for label, each in executors.items() if "container" in each}


def container_running(*words):
    from kfp import dsl

    @dsl.container_component
    def train():
        return dsl.ContainerSpec(image="trainer:1", command=list(words))

    return train


class Pod:
    """One instance of a task. Running it again is a retry."""

    def __init__(
        self,
        user,
        target,
        task="train",
        inputs=(),
        run=RUN,
        root="minio://mlpipeline/v2/artifacts",
        name=None,
    ):
        pipeline = compiled(target, user.folder)[0]
        self.user, self.container = user, containers(pipeline)[task]
        self.declared = pipeline["components"][f"comp-{task}"].get("outputDefinitions", {})
        self.inputs = dict(inputs)
        self.uri = f"{root}/{name or pipeline['pipelineInfo']['name']}/{run}/{task}/{uuid.uuid4()}"

    @property
    def folder(self):
        return self.user.folder / "pod" / self.uri.replace("://", "/")

    def command(self):
        artifacts = {
            name: {"artifacts": [{"name": name, "uri": f"{self.uri}/{name}", "type": each["artifactType"]}]}
            for name, each in self.declared.get("artifacts", {}).items()
        }
        files = {name: str(self.folder / name) for name in self.declared.get("parameters", {})}
        outputs = {
            "artifacts": artifacts,
            "parameters": {name: {"outputFile": path} for name, path in files.items()},
            "outputFile": str(self.folder / "output_metadata.json"),
        }
        values = {"{{$}}": json.dumps({"inputs": {"parameterValues": self.inputs}, "outputs": outputs})}
        values |= {f"{{{{$.inputs.parameters['{name}']}}}}": str(each) for name, each in self.inputs.items()}
        values |= {
            f"{{{{$.outputs.parameters['{name}'].output_file}}}}": each for name, each in files.items()
        }
        for name in artifacts:
            values[f"{{{{$.outputs.artifacts['{name}'].uri}}}}"] = f"{self.uri}/{name}"
            values[f"{{{{$.outputs.artifacts['{name}'].path}}}}"] = str(self.folder / name)
        words = [*self.container["command"], *self.container.get("args", [])]
        words = [word.replace("$$", "$") for word in words]  # as Kubernetes does
        # Any other placeholder is a KeyError here, and would reach the step as it stands on a cluster.
        return [re.sub(r"\{\{.*?\}\}", lambda match: values[match[0]], word) for word in words]

    def environment(self, env=()):
        own = {each["name"]: each["value"] for each in self.container.get("env", [])}
        return {"KFP_POD_NAME": "train-pod", "KFP_POD_UID": str(uuid.uuid4()), **own, **dict(env)}

    def run(self, env=(), **options):
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.user.call(self.command(), env=self.environment(env), **options)

    def text(self, name):
        return (self.folder / name).read_text()

    def metadata(self, name):
        """Return an artifact's metadata, read with protobuf's parser, as strict as the launcher's."""
        from google.protobuf import json_format
        from kfp.pipeline_spec import pipeline_spec_pb2

        message = json_format.Parse(self.text("output_metadata.json"), pipeline_spec_pb2.ExecutorOutput())
        return json_format.MessageToDict(message.artifacts[name].artifacts[0].metadata)

    def assert_placeholder_outputs(self):
        assert json.loads(self.text("mldiag_metrics")) == {}
        assert "without diagnostics" in self.text("mldiag_summary")
        assert json.loads(self.text("mlpipeline_ui_metadata")) == {"outputs": []}
