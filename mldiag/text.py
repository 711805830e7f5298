"""Turns the bytes of a user's file into text: plans, settings, rules, credentials and logs."""

from __future__ import annotations

import json


def unicode_encoding(start: bytes) -> str:
    """Return which of UTF-8, UTF-16 and UTF-32 a file is in, given its first block.

    The block may end inside a character. Without a byte order mark, UTF-16 and UTF-32 are recognized
    when the text starts with a Latin character.
    """
    # A log that was truncated while its writer had it open starts with a run of NULs, which is not text.
    return "utf-8" if start.startswith(bytes(4)) else json.detect_encoding(start)


def decode_text(raw: bytes, errors: str = "replace") -> str:
    """Return the text of a file saved as UTF-8, UTF-16, UTF-32 or Windows-1252, less any byte order mark.

    :param raw: The whole file.
    :param errors: What to do with bytes that fit none of these, as in ``bytes.decode``.
    :raises UnicodeDecodeError: If there are such bytes and ``errors`` is ``"strict"``.
    """
    encoding = unicode_encoding(raw)
    if encoding == "utf-8" and not raw.isascii():
        from charset_normalizer import from_bytes

        # Letter statistics misjudge short files. With no sample, the first candidate that is valid wins.
        match = from_bytes(
            raw, steps=1, chunk_size=0, cp_isolation=["utf_8", "cp1252"], preemptive_behaviour=False
        ).best()
        encoding = match.encoding if match else encoding
    return raw.decode(encoding, errors)
