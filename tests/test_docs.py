import re

from tests.support.user import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_first_sample_on_metrics_runs(user):
    sample = re.search(r"```python\n(.*?)```", (ROOT / "docs/metrics.md").read_text(), re.DOTALL)[1]
    assert user.call(user.script(sample, prelude="")).stdout == "99 0.01\n"
    assert user.latest().series("eval/accuracy").steps == [99]


def test_links_between_pages_lead_somewhere():
    links = [(page, to) for page in PAGES for to in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert len(links) > 10
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []
