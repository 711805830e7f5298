"""The component ``vertex_job``. KFP evaluates its annotations, and copies only the function's text."""

from typing import Optional

from kfp import dsl
from kfp.dsl import Markdown, Metrics, Output

from mldiag.remote import bootstrap

_INSTALLER = f"exec({bootstrap.installer()!r})"  # on one line, since the compiler quotes it in a comment


def mldiag_vertex_job(
    project: str,
    location: str,
    staging_bucket: str,
    image: str,
    mldiag_summary: Output[Markdown],
    mldiag_metrics: Output[Metrics],
    source: str = "",
    module: str = "",
    requirements: Optional[list] = None,  # type: ignore[type-arg]  # noqa: UP045
    command: Optional[list] = None,  # type: ignore[type-arg]  # noqa: UP045
    args: Optional[list] = None,  # type: ignore[type-arg]  # noqa: UP045
    env: Optional[dict] = None,  # type: ignore[type-arg]  # noqa: UP045
    machine_type: str = "n1-standard-4",
    accelerator_type: str = "",
    accelerator_count: int = 0,
    replicas: int = 1,
    service_account: str = "",
    tensorboard: str = "",
    cloud_profiler: bool = True,
    output_dir: str = "",
    labels: Optional[dict] = None,  # type: ignore[type-arg]  # noqa: UP045
    job_spec: Optional[dict] = None,  # type: ignore[type-arg]  # noqa: UP045
    pending_timeout: str = "2h",
    poll_interval: float = 15.0,
    profile: str = "",
    profile_ranks: str = "",
    profile_options: str = "",
    run_config: Optional[dict] = None,  # type: ignore[type-arg]  # noqa: UP045
    stop_on: str = "",
    store: str = "",
    console_url: str = "",
    install_from: str = "",
    installer: str = "",
) -> str:
    """Runs a Vertex AI custom job as a run, and returns its name. See mldiag's docs/vertex.md."""
    given = dict(locals())
    import importlib.util
    import json
    import subprocess
    import sys

    if importlib.util.find_spec("mldiag_kfp") is None:
        options = json.dumps({"install_from": install_from, "extras": "vertex", "settings": {"store": store}})
        words = [
            sys.executable,
            "-I",
            "-c",
            installer,
            options,
            mldiag_summary.uri,
            "{}",
            "mldiag_kfp.vertex",
        ]
        done = subprocess.run(words, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"This step needs mldiag. {done.stdout}")
        sys.path.insert(0, done.stdout.strip())
        for name in [name for name in sys.modules if name.split(".")[0] == "google"]:
            del sys.modules[name]  # kfp has loaded the image's own, which need not fit Google's clients
    from mldiag_kfp.vertex import main

    return main(given, mldiag_summary, mldiag_metrics)


vertex_job = dsl.component(mldiag_vertex_job, base_image="python:3.11")
vertex_job.component_spec.inputs["installer"].default = _INSTALLER
