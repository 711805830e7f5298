"""The docs' samples run, their links lead somewhere, and the reference lacks nothing."""

import re
import shlex
import shutil

import click
import pytest

import mldiag
from mldiag.analysis.diagnosis.rules import load_rules
from mldiag.cli import cli
from mldiag.plans.plan import load_plan
from mldiag.settings import SETTING_NAMES, load_console_settings, load_fleet_settings, load_settings
from tests.support.docs import PAGES, samples
from tests.support.stored import Writer
from tests.support.timelines import Timeline, nightly
from tests.support.user import ROOT

# These serve, or need a running job or a cloud. Their arguments are checked here, and other tests run them.
ONLY_PARSED = ("serve", "tensorboard", "capture", "doctor", "run", "publish")
IN_AIRFLOW = """
from types import SimpleNamespace
import mldiag_kfp
from kfp import dsl
from airflow.sdk import DAG, task
from airflow_provider_mldiag.operators.bash import MLDiagBashOperator
@dsl.container_component
def step():
    return dsl.ContainerSpec("image", ["true"])
@dsl.pipeline
def pipeline():
    step()
def fresh():
    with DAG("d") as dag:
        train, publish = (MLDiagBashOperator(task_id=n, bash_command="true") for n in ("train_a", "evaluate"))
    return {**locals(), "ti": SimpleNamespace(xcom_pull=lambda **_: {"loss": 1})}
def run(sample):
    with (names := fresh())["dag"]:
        exec(sample, {**globals(), **names})
"""
IN_KFP = """
import linecache, mldiag_kfp
from unittest.mock import create_autospec
from kfp import Client, dsl
from mldiag_kfp import instrument
@dsl.component(base_image="image")
def train_a(): ...
@dsl.component(base_image="image")
def evaluate(): ...
@dsl.pipeline
def pipeline():
    train_a()
    evaluate()
def run(sample):
    open("sample.py", "w").write(sample)
    linecache.clearcache()
    code = compile(sample, "sample.py", "exec")
    names = {**globals(), "train": train_a, "publish": train_a, "existing_pipeline": pipeline, "IMAGE": "i"}
    if "train_task" in sample:
        dsl.pipeline(name="p")(lambda: exec(code, {**names, "train_task": train_a()}))
    else:
        exec(code, {**names, "client": create_autospec(Client, instance=True)})
"""
PLAIN = "def run(sample):\n    exec(sample, {'state': 1, 'train_step': lambda state: (state, 0.5)})\n"


def setting_of(page, sample):
    if page in ("vertex.md", "kubernetes.md"):
        return None  # tests/integration/vertex and tests/cluster have what they need
    if "# was BashOperator" in sample:
        return IN_AIRFLOW
    if "kfp" in sample or page == "kfp.md":
        return IN_KFP
    return IN_AIRFLOW if "airflow" in sample or "MLDiag" in sample or page == "airflow.md" else PLAIN


@pytest.mark.parametrize("setting", [PLAIN, IN_AIRFLOW, IN_KFP], ids=["plain", "airflow", "kfp"])
def test_python_samples_run(user, setting):
    chosen = [sample for page, sample in samples("python") if setting_of(page, sample) == setting]
    (user.folder / "plan.yaml").write_text(samples("yaml")[0][1])
    Timeline(user.store, "profiled", at=2e9).profiled([0.1] * 5, [{"mm": 0.1}]).end()
    script = user.script(setting, f"for sample in {chosen!r}:\n    run(sample)", prelude="")
    output = user.call(script, env={"AIRFLOW_HOME": str(user.folder)}).stdout
    assert len(chosen) > 3 and (setting != PLAIN or {"99 0.01", "0 0.1 mm"} <= set(output.splitlines()))


def commands():
    lines = (line for _, sample in samples("sh") for line in sample.splitlines())
    found = (re.search(r"(?:^|[|] |=\S+ )mldiag (.*)", line) for line in lines)
    return [shlex.split(each[1], comments=True) for each in found if each]


def test_each_command_has_the_flags_that_it_is_shown_with(user, monkeypatch):
    monkeypatch.chdir(user.folder)
    (user.folder / "slurm-123.out").touch()
    for words in commands():
        command = cli
        while isinstance(command, click.Group):
            command, words = command.commands[words[0]], words[1:]
        assert command.make_context(command.name, words)


def test_the_commands_that_read_a_store_run(user):
    nightly(user.store, 1)
    nightly(user.store, 2)
    latest = user.latest()
    Writer(user.store, task=latest.task, host="worker-1", started_at=latest.started_at).print(
        "loss 1.5\n"
    ).record([0], {"loss": [1]}).end()
    (user.folder / "slurm-123.out").write_text("Killed\n")
    ran = [words for words in commands() if words[0] not in ONLY_PARSED and "-" not in words]
    for words in sorted(ran, key=lambda words: words[0] == "gc"):  # it deletes these old runs
        named = [{"RUN": latest.id, "BASE": "last-good"}.get(word, word) for word in words]
        with (user.folder / "slurm-123.out").open() as log:
            user.mldiag(*named, stdin=log)
    assert len(ran) > 20


def test_the_readmes_first_runs_end_as_it_says(user):
    shutil.copytree(ROOT / "dags/training", user.folder / "dags/training")
    lines = (line for page, sample in samples("sh") if page == "README.md" for line in sample.splitlines())
    chosen = [line for line in lines if re.match("mldiag (run|diagnose|compare)", line)]
    done = [user.call(shlex.split(line, comments=True), check=False) for line in chosen]
    assert [each.returncode for each in done] == [0, 1, 0, 0, 0]
    assert "numerical" in done[2].stdout and "against the last good run" in done[4].stdout


def test_settings_rules_and_plans_are_accepted(user, monkeypatch):
    path = user.folder / "sample.toml"
    monkeypatch.delenv("MLDIAG_STORE")
    for _, sample in samples("toml"):
        path.write_text(sample)
        with monkeypatch.context() as patch:
            patch.setenv("MLDIAG_SETTINGS", str(path))
            assert (
                load_rules([str(path)])
                if "[[rule]]" in sample
                else load_settings() and load_console_settings()
            )
    for _, sample in samples("ini"):
        written = dict(re.findall(r"^(\w+) = (.*)", sample.replace("SECRET", "x" * 16), re.MULTILINE))
        assert (
            load_settings(None, written)
            and load_console_settings(None, written)
            and load_fleet_settings(written)
        )
    for _, sample in samples("yaml"):
        (user.folder / "plan.yaml").write_text(sample)
        assert load_plan(user.folder / "plan.yaml").rules


def test_all_that_is_public_is_documented():
    reference, everything = (
        (ROOT / "docs/reference.md").read_text(),
        "".join(page.read_text() for page in PAGES),
    )
    assert [
        name for name in (*cli.commands, *SETTING_NAMES) if not re.search(f"`{name}[` ]", reference)
    ] == []
    public = [*mldiag.__all__, *mldiag.metrics.__all__]
    assert [
        name for name in public if not re.search(rf"([`.]|from mldiag import .*){name}\b", everything)
    ] == []


def test_links_between_pages_lead_somewhere():
    def exists(page, to, part):
        target = page.parent / to if to else page
        headings = (
            re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if part and target.is_file() else ()
        )
        return target.exists() and (
            not part or part in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
        )

    links = [
        (page, *link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 100
    assert [(page.name, to, part) for page, to, part in links if not exists(page, to, part)] == []
