import pytest

from mldiag.viewers import subjects
from mldiag.viewers.allowlist import relative_path
from mldiag.viewers.instance import Instance
from mldiag.viewers.located import assemble
from mldiag.viewers.naming import folder_name, listed_titles
from tests.support.stored import Writer


@pytest.mark.parametrize(
    ("title", "folder"),
    [
        ("vision.tune[3] · lr=0.01, model=…large", "vision.tune-3, lr=0.01, model=large"),
        ("../../etc", "etc"),
        ("~a:b\\c\n\ud800", "a-b-c"),
        ("..", "run"),
        ("模型" * 100, "模型" * 20),
        ("TAKEN", "TAKEN-2"),
    ],
)
def test_any_title_becomes_one_folder_that_the_proxy_passes(title, folder):
    assert folder_name(title, ["taken"]) == folder and relative_path(folder)


def test_instances_of_one_run_each_are_listed_by_the_config_that_differs(user):
    for run_id, rate in (("a", 0.1), ("b", 0.01)):
        Writer(user.store, run_id, name="train.py", config={"lr": rate, "epochs": 3}).end()
    instances = []
    for stored in user.runs():
        view = subjects.of_run(assemble(stored.id, [stored]))
        runs = subjects.describe(view.runs, "run")
        instances.append(Instance(stored.id, "tensorboard", view.subject, "", "ada", "", 1, 0, 0, 0, runs))
    assert listed_titles(instances) == {"a": "train.py · lr=0.1", "b": "train.py · lr=0.01"}
