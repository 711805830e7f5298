"""pip installs what ``packaging`` has packed."""

from mldiag.vertex import packaging
from tests.support.google_cloud.images import python_with

TASK = "import pathlib; print((pathlib.Path(__file__).parent / 'configs/a.yaml').read_text())"


def test_a_package_is_installed_with_its_data(user):
    (user.folder / "code/trainer/configs").mkdir(parents=True)
    for path, text in {"__init__.py": "", "task.py": TASK, "configs/a.yaml": "lr: 1"}.items():
        (user.folder / "code/trainer" / path).write_text(text)
    data = packaging.pack_folder(user.folder / "code/trainer", "trainer.task", [])
    (user.folder / "code.tar.gz").write_bytes(data)
    python = python_with(user.folder / "image", "pip", "setuptools")
    user.call(
        [python, "-m", "pip", "install", "--no-build-isolation", "--no-index", "-t", "site", "code.tar.gz"]
    )
    assert user.call([python, "-m", "trainer.task"], env={"PYTHONPATH": "site"}).stdout == "lr: 1\n"
