"""Writes users' text into Markdown, for KFP's reports and MLflow's descriptions."""

from __future__ import annotations

import re
import string

# All punctuation but a dash, dot or slash inside a word. "www." would start a link.
_MARKUP = re.compile(rf"(?<=www)\.|(?!,|(?<=[^\W_])[-./][^\W_])[{re.escape(string.punctuation)}]")


def plain_text(text: str) -> str:
    """Escape text so that Markdown shows it literally, on one line."""
    printable = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text.strip(" "))
    return _MARKUP.sub(r"\\\g<0>", printable)
