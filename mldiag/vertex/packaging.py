"""Packs code as the source distribution that a prebuilt container installs, with reproducible bytes."""

from __future__ import annotations

import gzip
import io
import os
import re
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from mldiag.model.errors import SettingError
from mldiag.text import decode_text

_MAX_BYTES = 200_000_000
_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*\s*(\[.*\])?\s*($|[<>=!~@;(])")
_SETUP = """from setuptools import setup

setup(
    name={name!r},
    version="0",
    packages={packages!r},
    py_modules={modules!r},
    package_data={{"": ["*"]}},
    install_requires={requirements!r},
)
"""


def pack_folder(folder: Path, module: str, requirements: Sequence[str]) -> bytes:
    """Pack a folder. A project stays as it is, and a package or a folder of modules gets a ``setup.py``."""
    files = _read(folder)
    if "__init__.py" in files:
        files = {f"{folder.name}/{path}": data for path, data in files.items()}
    if "setup.py" in files or b"[project]" in files.get("pyproject.toml", b""):
        if requirements:
            raise SettingError(f"{folder} is a project of its own. Name its requirements there.")
        return _pack("training", files)
    stem = module.replace(".", "/")
    if not {f"{stem}.py", f"{stem}/__main__.py"} & files.keys():
        names = sorted(p[:-3].replace("/", ".") for p in files if p.endswith(".py") and "__init__" not in p)
        raise SettingError(f"{folder} has no module {module}. It has: {', '.join(names[:10]) or 'none'}.")
    lists = (files.get(f"{place}requirements.txt", b"") for place in ("", f"{folder.name}/"))
    listed = [each for raw in lists for each in _requirements(decode_text(raw), folder)]
    return pack_files("training", files, [*listed, *requirements])


def pack_files(name: str, files: Mapping[str, bytes], requirements: Sequence[str] = ()) -> bytes:
    """Pack files, given by their relative paths, with a generated ``setup.py``."""
    folders = {path.rpartition("/")[0] for path in files} - {""}
    packages = sorted(each.replace("/", ".") for each in folders if "." not in each)
    modules = sorted(path[:-3] for path in files if path.endswith(".py") and "/" not in path)
    setup = _SETUP.format(name=name, packages=packages, modules=modules, requirements=list(requirements))
    return _pack(name, {**files, "setup.py": setup.encode()})


def _read(folder: Path) -> dict[str, bytes]:
    """Read a folder without its hidden files, which often hold secrets, its environments and its caches."""
    if not folder.is_dir():
        raise SettingError(f"source is a folder of code, or a gs:// address, and {folder} is neither.")
    files, size = {}, 0
    for place, subfolders, names in os.walk(folder, followlinks=True):
        if any(Path(place).samefile(folder / above) for above in Path(place).relative_to(folder).parents):
            raise SettingError(f"{place} is a link to a folder that holds it. Remove the link.")
        subfolders[:] = sorted(name for name in subfolders if not _is_left_out(Path(place, name)))
        for path in (Path(place, name) for name in sorted(names) if not name.startswith(".")):
            if path.is_file():
                if (size := size + path.stat().st_size) > _MAX_BYTES:
                    raise SettingError(
                        f"{folder} holds more than {_MAX_BYTES // 10**6} MB. Keep data in a bucket."
                    )
                files[path.relative_to(folder).as_posix()] = path.read_bytes()
    return files


def _is_left_out(folder: Path) -> bool:
    is_generated = folder.name.startswith("__pycache__") or folder.name.endswith(".egg-info")
    return folder.name.startswith(".") or is_generated or (folder / "pyvenv.cfg").exists()


def _requirements(text: str, folder: Path) -> list[str]:
    lines = [line.partition(" #")[0].strip(" \t\xa0\x1a") for line in text.splitlines()]
    wanted = [line for line in lines if line and not line.startswith("#")]
    if flag := next((line for line in wanted if line.startswith("-") or line.endswith("\\")), None):
        raise SettingError(
            f"requirements.txt in {folder} has {flag.split()[0]}, which a package cannot carry. "
            "List only packages there, and set PIP_* variables in env."
        )
    if unnamed := next((line for line in wanted if not _REQUIREMENT.match(line)), None):
        raise SettingError(
            f"Line {lines.index(unnamed) + 1} of requirements.txt in {folder} names no package. "
            "Write an address as `name @ address`."
        )
    return wanted


def _pack(name: str, files: Mapping[str, bytes]) -> bytes:
    contents = {"PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: 0\n".encode(), **files}
    with (
        gzip.GzipFile("", "wb", 6, packed := io.BytesIO(), 0) as zipped,
        tarfile.open(None, "w", zipped) as archive,
    ):
        for path, data in sorted(contents.items()):
            entry = tarfile.TarInfo(f"{name}-0/{path}")
            entry.size, entry.mtime = len(data), 1_000_000_000  # a wheel cannot hold a time before 1980
            entry.mode = 0o755 if data.startswith(b"#!") else 0o644
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()
