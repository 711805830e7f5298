"""Masks the secrets in TensorBoard's event records, and leaves them readable by stock TensorBoard.

The field numbers are those of TensorBoard's event.proto, summary.proto and tensor.proto, and of its hparams
plugin's plugin_data.proto and api.proto. Fields that are not named here are copied as they are.
"""

from __future__ import annotations

import contextlib
import functools
import json
import struct
from collections.abc import Callable, Mapping
from typing import Any

from mldiag.model.secrets import MASK, Masker, is_secret_name
from mldiag.store.formats.protobuf import encoded_fields, nested, read_varint
from mldiag.store.formats.tfevents import FOOTER_BYTES, HEADER_BYTES, framed, unframed

_LENGTH_DELIMITED = 2  # the wire type of strings and messages
_STRING_COLUMN = b"\x20\x01"  # HParamInfo {4: type = DATA_TYPE_STRING}

Rewrite = Callable[[bytes], bytes]


class EventMasker:
    """Masks secrets in event records. Use one for each batch, because it caches its masked tags."""

    def __init__(self, masker: Masker) -> None:
        self._masker, self._known = masker, masker.binary_values
        self._name = functools.lru_cache(maxsize=4096)(self._text)
        metadata = _message({1: self._plugin_data, 2: self._name, 3: self._name})
        value = _message(
            {1: self._name, 7: self._name, 8: self._tensor, 9: functools.lru_cache(256)(metadata)}
        )
        log_message, session_log = _message({2: self._text}), _message({2: self._text, 3: self._text})
        self._event = _message({5: _message({1: value}), 6: log_message, 7: session_log})

    def record(self, record: bytes) -> bytes:
        """Returns a framed record masked, or nothing if it is so damaged that TensorBoard would skip it."""
        try:
            event = unframed(record)
            masked = self._event(event)
        except (ValueError, IndexError, RecursionError):
            return b""
        # Secrets may also be in graphs and plugin data. Keeping the length keeps the message valid.
        for secret in self._known:
            masked = masked.replace(secret, b"*" * len(secret))
        return record if masked == event else framed(masked)

    def _text(self, data: bytes) -> bytes:
        return self._masker.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _tensor(self, tensor: bytes) -> bytes:
        """Masks a tensor's strings, which hold text, a table, a Keras model's JSON or an encoded image."""
        fields = list(encoded_fields(tensor))
        strings = [payload for number, payload, _ in fields if number == 8]
        try:
            texts = [string.decode() for string in strings]
        except UnicodeDecodeError:
            if strings[-1].startswith((b"\x89PNG", b"GIF8", b"\xff\xd8")) or strings[0].startswith(b"RIFF"):
                return tensor
            texts = [string.decode(errors="surrogateescape") for string in strings]
        if not texts:
            return tensor
        shape = next((payload for number, payload, _ in fields if number == 2), b"")
        sizes = [_size_of(dimension) for number, dimension, _ in encoded_fields(shape) if number == 2]
        masked = iter(self._cells(texts, sizes[-1] if len(sizes) == 2 else len(texts)))
        return _message({8: lambda _: next(masked).encode(errors="surrogateescape")})(tensor)

    def _cells(self, cells: list[str], width: int) -> list[str]:
        """Masks a table, in which a secret's name is to the left of it or at the top of its column."""
        masked = [self._cell(cell) for cell in cells]
        is_pairs = width == 2
        for at, cell in enumerate(cells):
            names = [cells[at - 1]] if width and at % width else []
            if 0 < width <= at and not (is_pairs and at % width == 0):
                names.append(cells[at % width])
            is_heading = at < width < len(cells) and not is_pairs
            if not is_heading and any(self._is_secret(name, cell) for name in names if len(name) < 100):
                masked[at] = MASK
        return masked

    def _cell(self, text: str) -> str:
        masked = self._masker.text(text)
        if masked != text and text.startswith("{") and not _is_json(masked) and _is_json(text):
            return json.dumps(self._masker.data(json.loads(text)))  # the graph plugin parses it
        return masked

    def _is_secret(self, name: str, value: Any) -> bool:
        return MASK in self._masker.data({name: value}).values()

    def _plugin_data(self, data: bytes) -> bytes:
        if _field(data, 1) != b"hparams":
            return data
        text = self._text
        metric = _message({1: _message({1: text, 2: text}), 3: text, 4: text})
        experiment = _message({1: text, 2: text, 4: self._hparam_info, 5: metric, 6: text})
        session_start = _message({1: self._hparam, 2: text, 3: text, 4: text})
        return _message({2: _message({2: experiment, 3: session_start})})(data)

    def _hparam(self, entry: bytes) -> bytes:
        """Masks one entry of a map from names to ``google.protobuf.Value``."""
        name = _field(entry, 1).decode(errors="replace")
        return _message({1: self._text, 2: functools.partial(self._value, name)})(entry)

    def _hparam_info(self, info: bytes) -> bytes:
        name = _field(info, 1).decode(errors="replace")
        if is_secret_name(name) and self._is_secret(name, 12345678):
            # Its values are text now, also where they were numbers, and its domain would give them away.
            kept = (whole for number, _, whole in encoded_fields(info) if number not in (4, 5, 6))
            info = b"".join(kept) + _STRING_COLUMN
        domain = _message({1: functools.partial(self._value, name)})
        return _message({1: self._text, 2: self._text, 3: self._text, 5: domain})(info)

    def _value(self, name: str, value: bytes) -> bytes:
        number = _field(value, 2)
        plain = f"{struct.unpack('<d', number)[0]:.15g}" if len(number) == 8 else _field(value, 3).decode()
        if self._is_secret(name, plain) or (_field(value, 5) and self._is_secret(name, {"": None})):
            return nested(3, MASK.encode())
        items = _message({1: functools.partial(self._value, name)})
        return _message({3: self._text, 5: _message({1: self._hparam}), 6: items})(value)


def masked_events(records: bytes) -> bytes:
    """Masks records that were stored unmasked. No value is known, so it goes by names and patterns."""
    events, masked, at = EventMasker(Masker()), [], 0
    while at + HEADER_BYTES <= len(records):
        start, at = at, at + HEADER_BYTES + struct.unpack_from("<Q", records, at)[0] + FOOTER_BYTES
        masked.append(events.record(records[start:at]))
    return b"".join(masked)


def _is_json(text: str) -> bool:
    with contextlib.suppress(ValueError):
        json.loads(text)
        return True
    return False


def _message(rewrites: Mapping[int, Rewrite]) -> Rewrite:
    """Returns a function that rewrites a message's strings and inner messages, by field number."""

    def rewrite(message: bytes) -> bytes:
        parts = []
        for number, payload, whole in encoded_fields(message):
            is_rewritten = number in rewrites and whole[0] & 7 == _LENGTH_DELIMITED
            masked = rewrites[number](payload) if is_rewritten else payload
            parts.append(whole if masked == payload else nested(number, masked))
        return b"".join(parts)

    return rewrite


def _field(message: bytes, wanted: int) -> bytes:
    return next((payload for number, payload, _ in encoded_fields(message) if number == wanted), b"")


def _size_of(dimension: bytes) -> int:
    return read_varint(_field(dimension, 1) or b"\0", 0)[0]
