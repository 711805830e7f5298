"""Finds the manual's pages and the samples in them."""

import re
import shlex

from tests.support.user import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The development guide's samples are parts of mldiag's own source, and have tests of their own.
USER_PAGES = [page for page in PAGES if page.parent != ROOT / "docs/development"]


def samples(language, pages=USER_PAGES):
    """Returns the page's file name and the text of each code block in that language."""
    block = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [(page.name, sample) for page in pages for sample in block.findall(page.read_text())]


def commands():
    """Returns the arguments of each ``mldiag`` command in a shell sample."""
    lines = (line for _, sample in samples("sh") for line in sample.splitlines())
    found = (re.search(r"(?:^|[|] |=\S+ )mldiag (.*)", line) for line in lines)
    return [shlex.split(each[1], comments=True) for each in found if each]
