"""Small Python environments that stand in for a container's image."""

import sysconfig
import venv
from importlib import metadata
from pathlib import Path


def python_with(folder, *distributions):
    """Return a Python that has only these distributions, as links to the tests' own copies.

    pip and setuptools read the metadata of all that is installed, which takes seconds in a large Python.
    """
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    names = {file.parts[0] for name in distributions for file in metadata.files(name)}
    for name in names - {"..", "__pycache__"}:
        (site / name).symlink_to(Path(sysconfig.get_path("purelib"), name))
    return folder / "bin/python"
