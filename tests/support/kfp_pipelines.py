"""Components and pipelines that several KFP tests instrument, and ways to look at the result."""

import functools
import json

from kfp import compiler, components, dsl

from tests.integration.kfp_components.backend import compiled, containers

component = dsl.component(base_image="python:3.11")


@component
def train_model(rate: float = 0.5) -> float:
    """Trains."""
    return rate


@component
def notify(status: dsl.PipelineTaskFinalStatus):
    print(status.state)


@dsl.container_component
def evaluate(data: dsl.Input[dsl.Dataset], score: dsl.OutputPath(float), limit: int = 3):
    flag = dsl.IfPresentPlaceholder(input_name="limit", then=["--limit", limit])
    return dsl.ContainerSpec(image="judge:1", command=["judge", data.path], args=[score, flag])


@dsl.container_component
def createpvc():
    return dsl.ContainerSpec(image="argostub/createpvc")


@dsl.container_component
def entry_point_only():
    return dsl.ContainerSpec(image="tool:1", args=["--fast"])


@dsl.pipeline
def judging():
    evaluate(data=dsl.importer("gs://bucket/data", dsl.Dataset).output)


@functools.cache
def everything(train=train_model):
    config = dsl.PipelineConfig(workspace=dsl.WorkspaceConfig(size="1Gi"), artifact_previews=False)

    @dsl.pipeline(display_name="All of it", pipeline_root="gs://bucket/root", pipeline_config=config)
    def whole(rate: float = 0.1, memory: str = "2G"):
        """Uses every kind of task."""
        with dsl.ExitHandler(notify()):
            first = train(rate=rate).set_display_name("Warm up").set_retry(2, backoff_duration="5s")
            first.set_memory_limit(memory).set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(1)
            first.set_env_variable("SEED", "1").set_caching_options(False).after(createpvc())
            first.platform_config["kubernetes"] = {"nodeSelector": {"labels": {"pool": "gpu"}}}
            with dsl.If(first.output > 0.0), dsl.ParallelFor([1.0, 2.0], parallelism=1) as each:
                train(rate=each)
            judging().after(first)

    return whole


def split(command):
    """Return mldiag's prefix, and the step's own command."""
    return (command[:11], command[11:]) if "mldiag-step" in command else ([], command)


def options_by_task(target, folder):
    commands = {
        name: each.get("command", []) for name, each in containers(compiled(target, folder)[0]).items()
    }
    return {name: json.loads(command[5]) for name, command in commands.items() if split(command)[0]}


def loaded(target, folder):
    compiler.Compiler().compile(target, str(folder / "saved.yaml"))
    return components.load_component_from_file(str(folder / "saved.yaml"))


@dsl.component(base_image="python:3.11", install_kfp_package=False)
def train(rate: float = 0.5) -> float:
    from mldiag import metrics

    metrics.record({"loss": rate, "exploded": float("inf"), "broken": float("nan")}, step=7)
    return rate * 2
