"""Classifies values: which look generated, which are ordinary words, and which are placeholders."""

from __future__ import annotations

from mldiag.model.secrets.names import Sensitivity
from mldiag.model.secrets.patterns import pattern

MAX_EXAMINED = 256  # of a longer value, the start decides

_PLACEHOLDER = pattern(
    r"(?i:none|null|nil|true|false|undefined|n/a|redacted|\[(?:redacted|masked|hidden|filtered)\])|\W{0,3}|(\W)\1*"
    r"|<[\w |/.:'-]*>|\$[A-Z_][A-Z_\d]*|\$\{.*\}|\$\(.*\)|\{\{.*\}\}"
    r"|\{[\w.]*\}|%(?:\(\w+\))?[sr]|(?:\w+ )?\*{3,}"
)
_NUMBER = pattern(r"[-+]?\d{1,13}(?:[.,]\d+)*(?:e[-+]?\d+)?[A-Za-z%]{0,2}(?:/\w+)?")
_MEASUREMENT = pattern(r"[-+]?(?:\d{1,3}|\d*\.\d+(?:e[-+]?\d+)?|\de[-+]?\d+)(?:%|m?s)?|nan|inf")
_SPECIAL_TOKEN = pattern(r"<.*>|\[.*\]|(?:##|[▁ĠĊ]).*|.*(?:@@|</w>)")
_NOT_A_WORD = pattern(r"[^aeiouy]{6}|^[^aeiouy]{4,}$|q[^u]|abcd|xyz|asdf|.secret|secret[^as]|.passw")
_PIECES = pattern(r"[\s_./:,@~-]+")
_CHANGES = pattern(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)")
_CASE_CHANGES = pattern(r"[a-z][A-Z]")
_DIGIT_THEN_LETTERS = pattern(r"\d[A-Za-z]")
_UUID = pattern(r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_NAME = pattern(r"[\w\s./:,@~-]*")
_SUSPICIOUS = pattern(r"(?i)secret|passw|\d{6}|[a-z]{24}")
_PATH = pattern(r"(?:[~.]{0,2}/|\w+://|[A-Z]:\\)[\w./\\@ -]*")
_USUAL_ROOT = pattern(r"/(?:[a-z]{3,12}\d?|Users)/|[~.]/")
_BETWEEN_WORDS = pattern(r"[\s.,!?']+")
_FILE = pattern(r"[\w./\\:@~-]+\.(?:json|ya?ml|pem|key|crt|p12|txt|env|cfg|ini|toml|csv|py|pt|ckpt|parquet)")


def is_secret(level: Sensitivity, value: str) -> bool:
    """Whether ``value`` is a secret, given the kind of name that it stands beside."""
    value = value[:MAX_EXAMINED].strip()
    if not level or _PLACEHOLDER.fullmatch(value):
        return False
    if level == Sensitivity.PASSWORD:
        return True
    if is_path(value) or _MEASUREMENT.fullmatch(value):
        return False
    if level == Sensitivity.SECRET:
        return True
    if _NUMBER.fullmatch(value) or is_special_token(value):
        return False
    if level == Sensitivity.TOKEN:
        return len(value) > 5 and value.isascii() and not _is_ordinary_text(value)
    if level == Sensitivity.LIKELY:
        return len(value) > 5 and not is_ordinary_name(value)
    return looks_generated(value)


def is_special_token(value: str) -> bool:
    return bool(_SPECIAL_TOKEN.fullmatch(value))


def _is_ordinary_text(value: str) -> bool:
    """Words, or a dotted name such as a class's."""
    is_dotted_name = value.count(".") > 1 and is_word(value.partition(".")[0])
    words = _BETWEEN_WORDS.split(value)
    return (is_dotted_name and is_ordinary_name(value)) or all(is_word(word) for word in words if word)


def is_path(value: str) -> bool:
    if _PATH.fullmatch(value):  # a key in base64 may start with a slash too
        return bool(_USUAL_ROOT.match(value)) or not _has_random_piece(value)
    return bool(_FILE.fullmatch(value))


def is_word(value: str) -> bool:
    """Whether it could be one word of a language."""
    is_cased_as_one = value[1:].islower() or value.isupper() or len(value) == 1 or not value.isascii()
    return value.isalpha() and is_cased_as_one and len(value) <= 16 and not _NOT_A_WORD.search(value.lower())


def is_ordinary_name(value: str) -> bool:
    """Whether it reads as a column, a metric, a path or a phrase does: ``val/top1_acc``."""
    if not _NAME.fullmatch(value) or _SUSPICIOUS.search(value) or looks_generated(value):
        return False
    return not any(len(piece) >= 8 and _mixes_cases_and_digits(piece) for piece in _PIECES.split(value))


def looks_generated(value: str) -> bool:
    """Whether it looks like a key or a strong password, and unlike a name that a person gave something."""
    if len(value) < 8 or " " in value or not value.isascii():
        return False
    return _has_random_piece(value) or bool(_UUID.fullmatch(value))


def _has_random_piece(value: str) -> bool:
    for piece in _PIECES.split(value):
        if len(piece) < 8:
            continue
        changes = len(_CHANGES.findall(piece))
        if changes >= 4 or (len(piece) >= 16 and changes >= 2):
            return True
        if _mixes_cases_and_digits(piece) and (len(piece) >= 12 or _DIGIT_THEN_LETTERS.search(piece)):
            return True
        if len(piece) >= 12 and len(_CASE_CHANGES.findall(piece)) * 5 > len(piece):
            return True
    return False


def _mixes_cases_and_digits(piece: str) -> bool:
    return piece != piece.lower() and piece != piece.upper() and any(map(str.isdigit, piece))
