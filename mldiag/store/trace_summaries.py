"""The files of one rank's part of a profile session, and the stored form of its summary."""

from __future__ import annotations

import dataclasses
import json

from mldiag.model import jsontext
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.layout import FORMAT

# Each follows ``layout.profile_host`` in the session's folder.
XPLANE, CHROME_TRACE, STACKS, SUMMARY = ".xplane.pb", ".trace.json.gz", ".stacks.txt", ".summary.json"


def encode_summary(summary: TraceSummary) -> bytes:
    return jsontext.dumps({"format": FORMAT, **dataclasses.asdict(summary)}).encode()


def decode_summary(data: bytes) -> TraceSummary | None:
    """None for a damaged or newer file: the trace can give the summary again."""
    try:
        fields = json.loads(data)
        return TraceSummary.from_json(fields) if fields["format"] <= FORMAT else None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
