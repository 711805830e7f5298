"""A folder of code becomes a source distribution."""

import io
import tarfile

import pytest

from mldiag import SettingError
from mldiag.vertex import packaging


def write(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


def packed(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {each.name.partition("/")[2]: archive.extractfile(each).read() for each in archive}


def test_a_package_is_packed_reproducibly_with_its_data_and_without_what_is_hidden(user):
    files = {
        "__init__.py": b"",
        "task.py": b"",
        "configs/a.yaml": b"lr: 1",
        ".env": b"",
        "venv/pyvenv.cfg": b"",
    }
    folder = write(user.folder / "code/trainer", files)
    data = packaging.pack_folder(folder, "trainer.task", [])
    assert set(packed(data)) == {"PKG-INFO", "setup.py", *(f"trainer/{name}" for name in list(files)[:3])}
    (folder / "task.py").touch()
    assert packaging.pack_folder(folder, "trainer.task", []) == data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("package", [{}, {"__init__.py": b""}])
def test_requirements_are_read_as_people_save_them(tmp_path, encoding, package):
    text = "# pinned\r\n\r\noptax==0.2  # why\r\nflax \r\n".encode(encoding)
    folder = write(tmp_path / "code", {"task.py": b"", "requirements.txt": text, **package})
    setup = packed(packaging.pack_folder(folder, "code.task" if package else "task", ["einops"]))["setup.py"]
    assert b"install_requires=['optax==0.2', 'flax', 'einops']" in setup


def test_linked_folders_are_packed_and_a_loop_is_named(tmp_path):
    folder = write(tmp_path, {"code/task.py": b"", "common/util.py": b""}) / "code"
    (folder / "common").symlink_to("../common")
    assert "common/util.py" in packed(packaging.pack_folder(folder, "task", []))
    (folder / "common/back").symlink_to(folder)
    with pytest.raises(SettingError, match="common/back is a link"):
        packaging.pack_folder(folder, "task", [])


@pytest.mark.parametrize("address", ["git+https://example.test/a.git", "./wheels/a.whl"])
def test_a_requirement_that_is_only_an_address_is_refused_by_its_line(tmp_path, address):
    text = f"a[b, c] >= 1; os_name == 'posix'\nd @ {address}\n{address}"
    with pytest.raises(SettingError, match="Line 3 of"):
        packaging.pack_folder(write(tmp_path, {"t.py": b"", "requirements.txt": text.encode()}), "t", [])


def test_a_project_keeps_its_own_setup_and_pips_options_are_refused(tmp_path):
    project = write(
        tmp_path / "project", {"pyproject.toml": b"[project]\nname = 'own'", "src/own/task.py": b""}
    )
    assert "setup.py" not in packed(packaging.pack_folder(project, "own.task", []))
    with pytest.raises(SettingError, match="--index-url"):
        packaging.pack_folder(
            write(tmp_path / "plain", {"t.py": b"", "requirements.txt": b"--index-url x"}), "t", []
        )
