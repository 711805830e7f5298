"""Encodes and decodes the Protocol Buffers wire format, for traces and TensorBoard's event files.

mldiag cannot depend on the protobuf package: in a training image, its version is the job's choice.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator

Buffer = bytes | mmap.mmap

_FIXED_SIZES = {1: 8, 5: 4}
UP_TO_14_BITS = [bytes([n] if n < 128 else [n & 127 | 128, n >> 7]) for n in range(1 << 14)]
CONTINUED_14_BITS = [bytes([n & 127 | 128, n >> 7 | 128]) for n in range(1 << 14)]


def varint(number: int) -> bytes:
    if number < 0:
        number += 1 << 64
    elif number <= 0x3FFF:
        return UP_TO_14_BITS[number]
    low = b""
    while number > 0x3FFF:
        low += CONTINUED_14_BITS[number & 0x3FFF]
        number >>= 14
    return low + UP_TO_14_BITS[number]


def padded_varint(number: int) -> bytes:
    """Encodes a number in exactly five bytes, for a length that is filled in afterwards."""
    return bytes([*(number >> shift & 127 | 128 for shift in (0, 7, 14, 21)), number >> 28])


def integer(field: int, number: int) -> bytes:
    return varint(field << 3) + varint(number)


def nested(field: int, data: bytes) -> bytes:
    return varint(field << 3 | 2) + varint(len(data)) + data


def text(field: int, value: str) -> bytes:
    return nested(field, value.encode(errors="replace"))  # one lone surrogate would fail the whole message


def read_varint(data: Buffer, at: int) -> tuple[int, int]:
    """Returns the varint at an offset, and the offset after it."""
    number = 0
    for shift in (0, 7, 14, 21, 28, 35, 42, 49, 56, 63):
        byte = data[at]
        at += 1
        if byte < 128:
            return number | byte << shift, at
        number |= (byte & 127) << shift
    raise ValueError("a number has no end")


def signed(number: int) -> int:
    return number - (1 << 64) if number >> 63 else number


def fields(data: Buffer, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Yields ``(field number, value, 0)`` for a varint, and ``(field number, start, end)`` for the rest.

    Raises ValueError or IndexError for damaged data.
    """
    while at < end:
        tag = data[at]
        at += 1
        if tag > 127:
            tag, at = read_varint(data, at - 1)
        kind = tag & 7
        if kind in (0, 2):
            value = data[at]
            at += 1
            if value > 127:
                value, at = read_varint(data, at - 1)
            if kind == 0:
                yield tag >> 3, value, 0
                continue
        elif kind in _FIXED_SIZES:
            value = _FIXED_SIZES[kind]
        else:
            raise ValueError("a field is of no known kind")
        if at + value > end:
            raise ValueError("it is cut short")
        yield tag >> 3, at, at + value
        at += value


def encoded_fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yields each field's number, payload and whole encoding, for a caller that rewrites some of them."""
    at = 0
    for number, start, end in fields(message, 0, len(message)):
        if not end:  # a varint
            start = read_varint(message, at)[1]
            end = read_varint(message, start)[1]
        yield number, message[start:end], message[at:end]
        at = end
