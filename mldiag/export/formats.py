"""Encodes a table as CSV, JSON Lines or Parquet, one batch at a time."""

from __future__ import annotations

import codecs
import csv
import functools
import importlib.util
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from mldiag.export.tables import ExportTable
from mldiag.model import jsontext
from mldiag.model.errors import MLDiagError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_MONTH = r"(jan|feb|mar(ch)?|apr(il)?|may|june?|july?|aug|sept?|oct|nov|dec)"
# Text that a spreadsheet would turn into a number, a date, a time or a truth value.
_CONVERTED = re.compile(
    r"[$(]?(\d[\d,]*(\.\d*)?|\.\d+)(e[-+]?\d+)?[%)]?|true|false"
    r"|(\d{1,4}([-/]\d{1,4}){1,2}|\d\d?\.\d\d?\.\d{2,4})([T ][\d:.]+)?|\d+(:\d+){1,2}(\.\d+)?( ?[ap]m)?"
    rf"|{_MONTH}[-/ ]?\d{{1,4}}|\d\d?[-/ ]?{_MONTH}([-/ ]\d+)?",
    re.IGNORECASE,
)


def _csv(table: ExportTable, spreadsheet: bool = False) -> Iterator[bytes]:
    cell = functools.partial(_csv_cell, spreadsheet)

    def lines(rows: Iterable[Iterable[Any]]) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        return text.getvalue().encode(errors="backslashreplace")

    yield lines([map(cell, table.columns)])
    for batch in table.batches:
        yield lines(zip(*(map(cell, column) for column in batch), strict=True))


def _csv_cell(spreadsheet: bool, value: Any) -> Any:
    if type(value) is str:  # not JsonText, which may be read as the number that it is
        return _csv_text(value, spreadsheet)
    if type(value) is float and not math.isfinite(value):
        return jsontext.dumps(value).strip('"')
    return value


@functools.lru_cache(maxsize=4096)  # most texts repeat in each row
def _csv_text(given: str, spreadsheet: bool) -> str:
    """Puts an apostrophe before a formula, and for a spreadsheet also before text that it would convert."""
    text = given.replace("\0", "\\x00")  # before Python 3.11, csv refuses NUL
    bare = text.strip(" ")
    is_misread = bare.startswith(_FORMULA_STARTS) or (spreadsheet and _CONVERTED.fullmatch(bare))
    return f"'{text}" if is_misread else text


def _json_lines(table: ExportTable) -> Iterator[bytes]:
    for batch in table.batches:
        rows = (dict(zip(table.columns, row, strict=True)) for row in zip(*batch, strict=True))
        yield "".join(f"{jsontext.dumps(row)}\n" for row in rows).encode()


class StreamBuffer(io.RawIOBase):
    """An unseekable file that collects what is written, so that it can be sent before the writer is done."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._buffer += data
        return len(data)

    def drain(self) -> bytes:
        drained, self._buffer = bytes(self._buffer), bytearray()
        return drained


def _parquet(table: ExportTable) -> Iterator[bytes]:
    import pyarrow
    import pyarrow.parquet

    def utf8(texts: Sequence[str | None]) -> list[str | None]:
        whole = {text: text and text.encode(errors="backslashreplace").decode() for text in set(texts)}
        return [whole[text] for text in texts]

    types = {str: pyarrow.string(), int: pyarrow.int64(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    kinds = list(table.columns.values())
    schema = pyarrow.schema(zip(utf8(list(table.columns)), map(types.get, kinds), strict=True))
    buffer = StreamBuffer()
    with pyarrow.parquet.ParquetWriter(buffer, schema) as writer:
        for batch in table.batches:
            columns = [
                utf8(cells) if kind is str else cells for kind, cells in zip(kinds, batch, strict=True)
            ]
            writer.write_batch(pyarrow.record_batch(columns, schema=schema))
            yield buffer.drain()
    yield buffer.drain()


class ExportFormat(NamedTuple):
    """A file format's media type and encoder."""

    media_type: str
    encode: Callable[[ExportTable], Iterator[bytes]]


FORMATS = {
    "csv": ExportFormat("text/csv; charset=utf-8", _csv),
    "jsonl": ExportFormat("application/jsonl", _json_lines),
    "parquet": ExportFormat("application/vnd.apache.parquet", _parquet),
}


def encode(table: ExportTable, name: str, spreadsheet: bool = False) -> Iterator[bytes]:
    """Yields a table's file. CSV for a ``spreadsheet`` has marks that a program would take for data."""
    if spreadsheet and name == "csv":
        yield codecs.BOM_UTF8  # or Excel does not read it as UTF-8
        yield from _csv(table, spreadsheet)
    else:
        yield from FORMATS[name].encode(table)


def check_available(name: str) -> None:
    """Raises MLDiagError if the format needs a package that is not installed."""
    if name == "parquet" and importlib.util.find_spec("pyarrow") is None:
        raise MLDiagError("Parquet needs pyarrow. Run `pip install pyarrow`, or export CSV or JSON Lines.")
