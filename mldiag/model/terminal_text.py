"""Makes text from a job safe to show in a terminal."""

import re

ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|[()][0-9A-B])"
)


def shorten(text: str, limit: int) -> str:
    """Cut text to ``limit`` characters, and replace unprintable ones with spaces."""
    printable = "".join(each if each.isprintable() else " " for each in text[: limit + 1])
    return printable if len(printable) <= limit else f"{printable[: limit - 1]}…"
