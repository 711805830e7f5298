"""Checks the manual's links, flags and configuration samples, and that it covers the public API."""

import re

import click

import mldiag
from mldiag.analysis.diagnosis.rules import load_rules
from mldiag.cli import COMMANDS, cli
from mldiag.plans.plan import load_plan
from mldiag.settings import SETTINGS, load_console_settings, load_fleet_settings, load_settings
from tests.support.docs import PAGES, USER_PAGES, commands, samples
from tests.support.user import ROOT

SOURCE_FOLDERS = (
    "mldiag airflow_provider_mldiag kfp_components benchmarks dags demo deploy example_pipelines tests"
)
SOURCE_SUFFIXES = {".py", ".toml", ".yaml", ".html", ".js", ".mk", ".ipynb", ".sh"}


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Returns the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_and_anchor_resolves():
    link = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
    links = [(page, path, anchor) for page in PAGES for path, anchor in link.findall(prose(page))]
    assert len(links) > 100
    assert [
        f"{page.relative_to(ROOT)}: {path}#{anchor}"
        for page, path, anchor in links
        if not resolves(page.parent / path if path else page, anchor)
    ] == []


def test_every_page_that_the_source_names_exists():
    files = [
        file
        for folder in SOURCE_FOLDERS.split()
        for file in (ROOT / folder).rglob("*")
        if file.suffix in SOURCE_SUFFIXES and not file.name.startswith("compiled_at_")
    ]
    mentions = [
        (file, path, anchor)
        for file in (ROOT / "Makefile", ROOT / "pyproject.toml", *files)
        for path, anchor in re.findall(r"(docs/[\w/-]+\.md)#?([\w-]*)", file.read_text(errors="replace"))
    ]
    assert len(mentions) > 10
    assert [
        f"{file.relative_to(ROOT)}: {path}"
        for file, path, anchor in mentions
        if not resolves(ROOT / path, anchor)
    ] == []


def test_every_page_is_in_an_index():
    indexes = (ROOT / "README.md", ROOT / "docs/reference/README.md")
    listed = {
        index.parent / path for index in indexes for path in re.findall(r"\]\((\S+\.md)\)", prose(index))
    }
    assert set(USER_PAGES) - listed == {ROOT / "README.md"}


def test_each_command_has_the_flags_that_it_is_shown_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slurm-123.out").touch()
    for words in commands():
        command = cli
        while isinstance(command, click.Group):
            command, words = command.get_command(click.Context(command), words[0]), words[1:]
        assert command.make_context(command.name, words)


def test_settings_rules_and_plans_are_accepted(tmp_path, monkeypatch):
    path = tmp_path / "sample.toml"
    monkeypatch.delenv("MLDIAG_STORE")
    for _, sample in samples("toml"):
        path.write_text(sample)
        with monkeypatch.context() as patch:
            patch.setenv("MLDIAG_SETTINGS", str(path))
            if "[[rule]]" in sample:
                assert load_rules([str(path)])
            else:
                assert load_settings() and load_console_settings()
    for _, sample in samples("ini"):
        written = dict(re.findall(r"^(\w+) = (.*)", sample.replace("SECRET", "x" * 16), re.MULTILINE))
        assert load_settings(None, written) and load_console_settings(None, written)
        assert load_fleet_settings(written)
    for _, sample in samples("yaml"):
        (tmp_path / "plan.yaml").write_text(sample)
        assert load_plan(tmp_path / "plan.yaml").rules


def test_every_command_setting_and_public_name_is_documented():
    for page, names in (("commands.md", COMMANDS), ("settings.md", SETTINGS)):
        text = (ROOT / "docs/reference" / page).read_text()
        assert [name for name in names if not re.search(f"`{name}[` ]", text)] == []
    manual = "".join(page.read_text() for page in USER_PAGES)
    public = [*mldiag.__all__, *mldiag.metrics.__all__]
    assert [name for name in public if not re.search(rf"([`.]|from mldiag import .*){name}\b", manual)] == []
