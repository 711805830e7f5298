"""Files read as the same text however they were saved."""

import pytest
from hypothesis import example, given, seed
from hypothesis import strategies as st

from mldiag.text import decode_text, unicode_encoding

WESTERN = ['store = "/data"', "# für alle", "é", "a\xa0=\xa01", "“train” €", "x", "# coding: cp1252"]
OTHER = ["# 日本語", "40%|████  |", "\x1b[31mError\x1b[0m", "Привет", "🙂", "Ã©"]
MARKED = ["utf-8-sig", "utf-16", "utf-32"]
UNMARKED = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
ANY_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"))
FILES = st.lists(st.sampled_from(WESTERN + OTHER) | ANY_TEXT).map("\n".join)


@seed(1)
@given(FILES)
@example("")
def test_valid_utf8_always_reads_as_utf8(text):
    assert decode_text(text.encode()) == text


@seed(2)
@given(FILES)
def test_a_byte_order_mark_decides_and_is_dropped(text):
    saved = [*map(text.encode, MARKED), *map(f"\ufeff#{text}".encode, UNMARKED)]
    assert [decode_text(raw) for raw in saved] == [text] * 3 + [f"#{text}"] * 4


@seed(3)
@given(st.sampled_from(["# ", "a=", "é\n"]), FILES)
def test_utf16_and_utf32_need_no_mark(start, rest):
    assert {decode_text((start + rest).encode(encoding)) for encoding in UNMARKED} == {start + rest}


@seed(4)
@given(st.lists(st.sampled_from(WESTERN)).map("\n".join))
def test_windows_1252_is_read(text):
    assert decode_text(text.encode("cp1252")) == text


@seed(5)
@given(FILES, st.sampled_from([b"\xff", b"\x81", b"\0", b"\0" * 9, b"\x1b[0m"]), st.data())
def test_a_damaged_or_cut_utf8_log_is_still_utf8(text, damage, data):
    log = f"step 1\n{text}".encode()
    at, end = (data.draw(st.integers(2, len(log))) for _ in range(2))
    assert unicode_encoding((log[:at] + damage + log[at:])[:end]) == "utf-8"


@pytest.mark.parametrize("nuls", [4, 5, 6, 7, 5000])
def test_a_log_truncated_under_its_writer_is_still_utf8(nuls):
    assert unicode_encoding((b"\0" * nuls + b"step 1\n")[:4096]) == "utf-8"


def test_bytes_that_fit_no_encoding_are_replaced_unless_strict():
    assert decode_text(b"ok \x81") == "ok \ufffd"
    assert decode_text("ok".encode("utf-16") + b"\n") == "ok\ufffd"
    with pytest.raises(UnicodeDecodeError):
        decode_text(b"ok \x81", "strict")
