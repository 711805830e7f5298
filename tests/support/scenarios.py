"""Runs several training scenarios in one interpreter, which then imports its framework only once."""

import importlib.util
import textwrap
from pathlib import Path
from types import SimpleNamespace

from tests.support.user import User

# For a script that does not use TensorFlow. TensorBoard and Keras spend ten seconds importing it if they can.
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None\n"
# No library may reach for a hub, a GPU or the developer's own settings.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "CUDA_VISIBLE_DEVICES": ""}
_RUNNER = """
    import traceback
    for _name, _code, _options in {!r}:
        for _stream in (sys.stdout, sys.stderr):
            print("=== scenario", file=_stream, flush=True)
        try:
            with mldiag.run(name=_name, **_options):
                exec(_code)
        except Exception:
            traceback.print_exc()
"""


def offline_environment(folder):
    return {**_OFFLINE, "HF_HOME": str(folder / "huggingface"), "KERAS_HOME": str(folder / "keras")}


def scenario(*parts, state="succeeded", **options):
    """Describes a run: its code, the state in which it has to end, and the options of ``mldiag.run``."""
    return SimpleNamespace(code="\n".join(map(textwrap.dedent, parts)), state=state, options=options)


def run_scenarios(tmp_path_factory, setup, scenarios, env=()):
    """Runs ``setup``, and then each scenario as a run of its own. They share their global variables.

    Returns each one's ``run``, ``profiles`` by id, ``stdout``, ``stderr`` and ``user``, by its name.
    """
    with User(tmp_path_factory.mktemp("scenarios")) as user:
        listed = [(name, each.code, each.options) for name, each in scenarios.items()]
        script = user.script(setup, _RUNNER.format(listed))
        done = user.call(script, timeout=550, env={**offline_environment(user.folder), **dict(env)})
    runs, results = {run.name: run for run in user.runs()}, {}
    outputs = (text.split("=== scenario\n")[1:] for text in (done.stdout, done.stderr))
    for (name, each), stdout, stderr in zip(scenarios.items(), *outputs, strict=True):
        run = runs[name]
        assert run.state == each.state, f"{name}\n{stderr}"
        profiles = {profile.id: profile for profile in run.profiles}
        results[name] = SimpleNamespace(run=run, profiles=profiles, stdout=stdout, stderr=stderr, user=user)
    return results


def torch_folder():
    return Path(importlib.util.find_spec("torch").origin).parent
