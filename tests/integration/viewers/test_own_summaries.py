"""The summaries that a script writes by itself reach the run's folder and the task's TensorBoard."""

from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mldiag
from tests.support.console import get, open_viewer, start_console
from tests.support.user import wait_for, warnings_in

WRITER = """
    sys.modules["tensorflow"] = None  # the writer would import it, which takes seconds
    import numpy as np
    from torch.utils.tensorboard import SummaryWriter
    writer = SummaryWriter("logs/Eval Set")
    for step in range(4):
        writer.add_scalar("accuracy", step + {base}, step)
        writer.add_image("picture", np.ones((3, 4, 4)), step)
        writer.flush()
        if step == 1:
            sys.stdin.readline()
    with open(writer.file_writer.event_writer._file_name, "ab") as file:
        file.write(b"\\xff\\0\\0\\0\\0\\0\\0\\0half a record")
    open("logs/checkpoint.bin", "w").close()
"""


def test_they_are_copied_as_they_grow_without_old_files_or_checkpoints(user):
    user.call(user.script(WRITER.format(base=100)))
    command = user.wrapped(
        user.script(WRITER.format(base=0)), "--summary-dir", ".", "--host", "h", "--run-id", "r"
    )
    process = user.start(command, stdin=-1, env={"MLDIAG_SHIP_INTERVAL": "0.2"})
    console = start_console(user)
    wait_for(user.runs)
    folder = user.latest().attempts[0].id + "/summaries-h/logs/eval-set--"
    viewer = str(open_viewer(f"{console}/runs/r/tensorboard")).partition("?")[0]

    def shown(plugin, tag):
        root = f"{viewer}data/plugin/{plugin}"
        names = [name for name in get(f"{root}/tags").json() if name.startswith(folder)]
        return names and get(f"{root}/{plugin}", params={"run": names[0], "tag": tag}).json()

    wait_for(lambda: [point[2] for point in shown("scalars", "accuracy")] == [0, 1])
    process.communicate("\n")
    wait_for(lambda: [point[2] for point in shown("scalars", "accuracy")] == [0, 1, 2, 3])
    wait_for(lambda: len(shown("images", "picture")) == 4)
    (stored,) = Path(user.latest().tensorboard_dir).glob(f"{folder}*")
    assert [point.value for point in EventAccumulator(str(stored)).Reload().Scalars("accuracy")] == [
        0,
        1,
        2,
        3,
    ]
    assert list(user.latest().writers()[0].summaries) == [f"logs/{stored.name}/"]
    assert not list(user.store.rglob("checkpoint*"))


def test_a_folder_without_event_files_costs_a_warning(user):
    done = user.run(user.script("with mldiag.run(summary_dir='typo'): pass"))
    assert warnings_in(done.stderr) == [
        f"mldiag: warning: the job wrote no event files in {user.folder}/typo"
    ]


def test_a_url_is_refused_in_python_as_it_is_in_the_settings():
    with pytest.raises(mldiag.SettingError, match="local folder"):
        mldiag.run(summary_dir="gs://bucket/logs")
