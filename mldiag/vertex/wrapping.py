"""Puts the agent before a replica's program.

mldiag's wheel is not among the job's packages, where its dependencies could replace the image's own. It is
installed privately, from the staging bucket, which Vertex AI mounts under /gcs.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mldiag.job import Job
from mldiag.model.errors import SettingError
from mldiag.probe.hooks import cloud_profiler
from mldiag.remote import job_spec, wheel
from mldiag.settings import Settings
from mldiag.vertex import packaging
from mldiag.vertex.service import Vertex

STARTER = "mldiag_start"
_PACKAGE_OF_THE_SDK = "aiplatform_custom_trainer_script"
_START = """import os, sys, tempfile

prefix, target, script = {!r}
if script:
    target = [os.path.join(tempfile.mkdtemp(), *target)]
    with open(target[0], "wb") as file:
        file.write(script)
os.execvp(prefix[0], [*prefix, sys.executable, *target, *sys.argv[1:]])
"""


def check_store(settings: Settings) -> None:
    if settings.store_is_local and not settings.disable:
        raise SettingError(
            f"The store {settings.store} would be inside the replica, and end with it. Set store to a "
            "bucket, such as gs://bucket/mldiag."
        )


@dataclasses.dataclass
class Wrapping:
    """``job`` is already masked. Without ``staging``, only an image that has mldiag gets an agent."""

    vertex: Vertex
    job: Job
    staging: str | None
    secrets: Iterable[str] = ()
    with_cloud_profiler: bool = False

    @functools.cached_property
    def prefix(self) -> list[str]:
        source = None
        if self.staging:
            data = wheel.build()
            staged = self.vertex.stage(self.staging, wheel.NAME, data).removeprefix("gs://")
            source = f"file:///gcs/{staged}#sha256={hashlib.sha256(data).hexdigest()}"
        return job_spec.prefix(self.job, source, "mldiag.vertex.launcher")

    def starter_package(self, module: str) -> str:
        """The address of a package whose module ``STARTER`` runs that one under the agent."""
        if not self.staging:
            raise SettingError("A Python package needs a staging_bucket, for the part that starts mldiag.")
        files = {f"{STARTER}.py": _START.format((self.prefix, ["-m", module], None)).encode()}
        return self.vertex.stage(self.staging, f"{STARTER}-0.tar.gz", packaging.of_files(STARTER, files))

    def starter_script(self, script: Path, folder: Path) -> Path:
        """What Google's SDK is to pack in place of a script, or of a folder with a ``task.py``."""
        if not script.is_dir():
            start = _START.format((self.prefix, [script.name], script.read_bytes() or b"\n"))
            (folder / "start.py").write_text(start)
            return folder / "start.py"
        if not (script / "task.py").is_file():
            raise SettingError(f"Vertex AI runs the task.py of a folder, and {script} has none.")
        copy = Path(shutil.copytree(script, folder / "code"))
        (copy / "task.py").rename(copy / f"{STARTER}.py")
        start = _START.format((self.prefix, ["-m", f"{_PACKAGE_OF_THE_SDK}.{STARTER}"], None))
        imported = f"if __name__ != '__main__':\n    from .{STARTER} import *\nelse:\n"
        (copy / "task.py").write_text(imported + textwrap.indent(start, "    "))
        return copy

    def variables(self, shown: Sequence[object]) -> dict[str, str]:
        """``shown`` are the replica's arguments and values."""
        wanted = {cloud_profiler.VARIABLE: "1"} if self.with_cloud_profiler else {}
        return {**wanted, **job_spec.masked_variables(self.secrets, list(map(str, shown)))}

    def wrap(self, custom_job: Any) -> list[str]:
        """Changes the message in place. Returns why pools are left as they are."""
        left = []
        for number, pool in enumerate(custom_job.job_spec.worker_pool_specs):
            if "python_package_spec" in pool:
                spec = pool.python_package_spec
                spec.package_uris.append(self.starter_package(spec.python_module))
                spec.python_module, command = STARTER, []
            elif pool.container_spec.command:
                spec = pool.container_spec
                command = list(spec.command)
                spec.command = [*self.prefix, *command]
            else:
                if pool.container_spec.image_uri and "reductionserver" not in pool.container_spec.image_uri:
                    left.append(f"workerpool{number} has no command, and its image's entry point is unknown")
                continue
            added = self.variables([*command, *spec.args, *(each.value for each in spec.env)])
            spec.env.extend({"name": name, "value": value} for name, value in added.items())
        return left
