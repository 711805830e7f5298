"""Loads failure rules from TOML files, and finds the rule that applies to a line."""

from __future__ import annotations

import collections
import difflib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mldiag.analysis.diagnosis.phrases import Phrase, PhraseMatch, spellings, words_in
from mldiag.model.causes import CAUSES, UNKNOWN
from mldiag.model.errors import SettingError
from mldiag.settings import read_toml

ROLES = ("harmless", "ending", "cause", "effect", "hint", "wrapper")
HARMLESS, ENDING, CAUSE, EFFECT, HINT, WRAPPER = ROLES
_KEY_TYPES: dict[str, type] = {
    **dict.fromkeys(("name", "cause", "role", "summary", "advice"), str),
    **dict.fromkeys(("match", "unless", "within"), list),
    **dict.fromkeys(("vague", "retry"), bool),
}
_FAMILIES = Path(__file__).parent / "families"
_MAX_BYTES = 1_000_000
# A quoted path may hold spaces.
_PATH = re.compile(r"""(?<!\w)(['"])(?:\.{0,2}/|\w{1,9}://)[^'"]{0,500}\1|[^\s'"(),;=]+""")
# Some errors list possible causes, which must not be taken for the real one.
_SPECULATION = re.compile(
    r"\b(?:this (?:error )?(?:can|could|may|might) (?:also )?(?:happen|occur|be due|mean|indicate)"
    r"|(?:possible|common) (?:causes|reasons))\b.{0,400}?(?:\. |$)"
)
_FILE_NAME = re.compile(r"/|\.(?:py|log|txt|json|ya?ml|csv|sh|pt|ckpt|out|err)\b")


@dataclass(frozen=True, eq=False)
class FailureRule:
    """Maps phrases in a log line to a cause. Its fields are the keys of a ``[[rule]]`` table."""

    name: str
    cause: str
    role: str
    match: tuple[Phrase, ...]
    unless: tuple[Phrase, ...] = ()
    within: tuple[str, ...] = ()
    vague: bool = False
    summary: str = ""
    advice: str = ""
    retry: bool | None = None
    is_custom: bool = False  # from the user's files, and not built in

    @functools.cached_property
    def precedence(self) -> int:
        """Where several rules match a line, the one with the lowest number wins."""
        if self.is_custom:
            return 0
        if self.role in (HARMLESS, HINT, WRAPPER):
            return {HARMLESS: 1, HINT: 6, WRAPPER: 7}[self.role]
        return 2 + (self.role == EFFECT) + 2 * self.vague


class RuleBook:
    """A set of rules, indexed by each phrase's rarest word so that a line is tried against few."""

    def __init__(self, rules: Sequence[FailureRule]) -> None:
        self.rules = rules
        pairs = [(phrase, rule) for rule in rules for phrase in rule.match]
        counts = collections.Counter(word for phrase, _ in pairs for word in phrase.words)
        self._by_word: dict[bytes, list[tuple[Phrase, FailureRule]]] = {}
        for phrase, rule in pairs:
            rarest = max(phrase.words, key=lambda word: (len(word) ** 2 / counts[word] ** 0.5, word))
            self._by_word.setdefault(rarest, []).append((phrase, rule))
        self._keys = frozenset(self._by_word)

    def match(self, message: str, context: str = "") -> FailureRule | None:
        """Return the best rule for a message, if any. ``context`` is the traceback that led to it."""
        lowered = _SPECULATION.sub("", message.strip().lower())
        words = frozenset(words_in(lowered))
        found = [
            ((rule.precedence, not rule.within, span.start, -span.size, rule.name), rule)
            for word in self._keys & words
            for phrase, rule in self._by_word[word]
            if phrase.words <= words
            and (span := _outside_paths(phrase, lowered))
            and not any(exception.find(lowered) for exception in rule.unless)
            and (not rule.within or any(text in lowered or text in context for text in rule.within))
        ]
        return min(found, key=lambda pair: pair[0])[1] if found else None


def _outside_paths(phrase: Phrase, lowered: str) -> PhraseMatch | None:
    """Find a phrase, skipping matches inside file paths."""
    span = phrase.find(lowered)
    for path in _PATH.finditer(lowered) if span else ():
        if span is None or path.start() > span.start:
            break
        if span.end <= path.end() and _FILE_NAME.search(path[0]):
            span = phrase.find(lowered, path.end())
    return span


def load_rules(paths: Iterable[str] = ()) -> RuleBook:
    """Return the built-in rules, plus the user's from these files and folders. Raises SettingError."""
    custom = own_rules(paths)
    return RuleBook([*custom, *_built_in().rules]) if custom else _built_in()


def own_rules(paths: Iterable[str]) -> list[FailureRule]:
    return [rule for path in paths for file in _files(Path(path)) for rule in _read(file, is_custom=True)]


@functools.cache
def _built_in() -> RuleBook:
    return RuleBook([rule for file in _files(_FAMILIES) for rule in _read(file, is_custom=False)])


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.suffix.lower() == ".toml" and file.name[0] != ".")


def _read(file: Path, is_custom: bool) -> Iterator[FailureRule]:
    try:
        with file.open("rb") as opened:
            raw = opened.read(_MAX_BYTES + 1)
    except OSError as error:
        raise SettingError(f"Cannot read the rules in {file}: {error.strerror}. Correct the path.") from None
    if len(raw) > _MAX_BYTES:
        raise SettingError(f"{file} has more than {_MAX_BYTES:,} bytes of rules. Split it up.")
    content = _lowercase_keys(read_toml(raw, file, 'match = ["license server is down"]'))
    tables = content.pop("rule", [])
    if content or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise SettingError(f"{file} holds more than rules. Start each rule with a line [[rule]].")
    for number, table in enumerate(tables, 1):
        try:
            yield _rule(_lowercase_keys(table), file.stem, number, is_custom)
        except SettingError as error:
            raise SettingError(f"Rule {number} in {file}: {error}") from None


def _lowercase_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    plain = {key.strip().lower(): value for key, value in table.items()}
    if len(plain) < len(table):
        raise SettingError("A key appears twice, in different case. Keep one.")
    return plain


def _rule(fields: dict[str, Any], family: str, number: int, is_custom: bool) -> FailureRule:
    for key, value in fields.items():
        kind = _KEY_TYPES[_one_of(key, _KEY_TYPES, "key")]
        value = fields[key] = [value] if kind is list and isinstance(value, str) else value
        items = value if isinstance(value, list) else []
        if not isinstance(value, kind) or not all(isinstance(each, str) for each in items):
            wanted = {str: "text in quotes", list: "text or a list of texts", bool: "true or false"}[kind]
            raise SettingError(f"{key} takes {wanted}.")
    role = _one_of(fields.pop("role", CAUSE), ROLES, "role")
    if not fields.get("match") or not ("cause" in fields or role in (HARMLESS, WRAPPER)):
        raise SettingError("It needs match, the words to look for, and a cause, such as permission.")
    cause = _one_of(fields.pop("cause", UNKNOWN), CAUSES, "cause")
    match, unless = _phrases(fields.pop("match")), _phrases(fields.pop("unless", ()))
    within = tuple(text.lower() for text in fields.pop("within", ()))
    name = f"{family}/{fields.pop('name', number)}"
    return FailureRule(name, cause, role, match, unless, within, is_custom=is_custom, **fields)


def _phrases(patterns: Iterable[str]) -> tuple[Phrase, ...]:
    return tuple(phrase for pattern in patterns for phrase in spellings(pattern))


def _one_of(text: str, known: Iterable[str], what: str) -> str:
    name = re.sub(r"[-\s]", "_", text.strip().lower())
    if name not in known:
        nearest = difflib.get_close_matches(name, list(known), n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"Known: {', '.join(known)}."
        raise SettingError(f"There is no {what} {text[:50]!r}. {hint}")
    return name
