"""What the agent's unit and integration tests share."""

import re

# A real fsspec driver over a folder, whose writes fail or hang for as long as a file says so.
DRIVER = """
import pathlib, time
from fsspec.implementations.local import LocalFileSystem

class Remote(LocalFileSystem):
    protocol = "remote"

    def __init__(self, **_):
        super().__init__(auto_mkdir=True)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("remote://"))

    def pipe_file(self, path, value, **options):
        with open("requests", "a") as requests:
            print("write", path, file=requests)
        while pathlib.Path("hang").exists():
            time.sleep(0.05)
        if pathlib.Path("fail").exists():
            raise ConnectionError("503")
        super().pipe_file(path + "~", value, **options)
        pathlib.Path(path + "~").rename(path)

    def cat_file(self, path, **options):
        with open("reads", "a") as reads:
            print(path, file=reads)
        return super().cat_file(path, **options)

    def ls(self, path, **options):
        with open("requests", "a") as requests:
            print("list", path, file=requests)
        return super().ls(path, **options)
"""

GAP_NOTE = re.compile(r"\[mldiag: ([\d,]+) bytes of output are not stored\]")


def install_driver(user, protocol, source):
    """Gives the user's processes an fsspec driver, as a plugin, so that only those that use it import it."""
    target = f"{protocol}_driver.{protocol.title()}"
    files = {
        f"{protocol}_driver.py": source,
        "driver-1.dist-info/METADATA": "Name: driver\nVersion: 1\n",
        "driver-1.dist-info/entry_points.txt": f"[fsspec.specs]\n{protocol} = {target}\n",
    }
    lay_out(user.folder / "site", files)
    user.env["PYTHONPATH"] = str(user.folder / "site")


def accounted_bytes(lines):
    """Returns how many bytes of output these log lines and their gap notes represent."""
    notes = [GAP_NOTE.fullmatch(line) for line in lines]
    return sum(
        int(note[1].replace(",", "")) if note else len(line.encode()) + 1
        for line, note in zip(lines, notes, strict=True)
    )


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def family(user):
    """Returns the task's run, and its children by name."""
    parent, runs = user.latest(), user.runs()
    children = {run.name: run for run in runs if run.parent == parent.id}
    assert len(children) + 1 == len(runs), runs
    return parent, children


def points(run, name="loss", **choice):
    series = run.series(name, **choice)
    return list(zip(series.steps, series.values, strict=True))


def flat(value, steps):
    return [(step, value) for step in range(steps)]
