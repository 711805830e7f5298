import re
import sys

from tests.support.user import ROOT


def test_the_demo_reports_its_runs_and_a_pipelines_troubles_and_leaves_the_users_own_things_alone(user):
    variables = {"AIRFLOW_HOME": str(user.folder / "own-airflow"), "HOME": str(user.folder / "home")}
    shown = user.call([sys.executable, ROOT / "demo/run.py"], env=variables, timeout=600).stdout
    assert re.findall(r"^\S+ \((\w+)\)$", shown, re.MULTILINE) == ["airflow"] * 2 + ["kfp"]
    assert re.search(r"^- .*finetune.* normalize \(train_slowly.py:\d+\)", shown, re.MULTILINE)
    assert "- reward_model failed. Training diverged" in shown and "- distill needed a retry" in shown
    assert re.search(r"Pipeline run +http://\S+/mldiag_pipeline_example/runs/", shown)
    losses = re.findall(r"loss +([\d.]+) at first, ([\d.]+) at step 299", shown)
    assert [float(last) < float(first) / 5 for first, last in losses] == [True] * 3
    assert (
        shown.count("done, steps 100-110")
        == shown.count("/tensorboard\n")
        == shown.count("step 200: loss")
        == 3
    )
    assert [path.name for path in user.folder.iterdir()] == [".demo"]
