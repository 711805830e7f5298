"""Cloud Profiler in the job. Its ``init`` would listen on all interfaces, so it is not run."""

import json

import pytest

from tests.support.google_cloud.server import TENSORBOARD
from tests.support.user import warnings_in

VERTEX = {
    "MLDIAG_CLOUD_PROFILER": "1",
    "CLUSTER_SPEC": json.dumps(
        {"cluster": {"chief": ["127.0.0.1:0"]}, "task": {"type": "chief", "index": 0}}
    ),
    "CLOUD_ML_JOB_ID": "1",
    "AIP_TENSORBOARD_RESOURCE_NAME": TENSORBOARD,
    "AIP_TENSORBOARD_LOG_DIR": "logs",
    "AIP_TENSORBOARD_API_URI": "127.0.0.1:0",
    "AIP_TF_PROFILER_PORT": "0",
    "AIP_HTTP_HANDLER_PORT": "0",
}
JOB = """
    import threading
    from mldiag.probe.imports import when_imported

    def init():
        plugin = sys.modules[f"{place}.plugins.tensorflow.tf_profiler"]
        print("it can start:", plugin.TFProfiler.can_initialize())

    place = "google.cloud.aiplatform.training_utils.cloud_profiler"
    when_imported(place, lambda module: vars(module).update(init=init))
    import tensorflow
    for thread in threading.enumerate():
        if thread.name == "mldiag-cloud-profiler":
            thread.join()
    print("trained")
"""


def test_with_tensorflow_it_loads_although_its_plugin_has_been_renamed(user):
    done = user.run(user.script(JOB), env=VERTEX)
    assert (done.stdout, warnings_in(done.stderr)) == ("it can start: True\ntrained\n", [])


@pytest.mark.parametrize(
    ("changes", "says"), [({"AIP_TF_PROFILER_PORT": ""}, "has not set AIP_TF"), ({}, "aiplatform")]
)
def test_where_it_cannot_load_the_job_runs_and_says_so(user, changes, says):
    (user.folder / "tensorflow.py").touch()
    script = user.script(
        "sys.modules['google.cloud.aiplatform'] = None", "import tensorflow; print('trained')"
    )
    done = user.run(script, env=VERTEX | changes)
    (warning,) = warnings_in(done.stderr)
    assert (done.stdout, "without Cloud Profiler" in warning, says in warning) == ("trained\n", True, True)
