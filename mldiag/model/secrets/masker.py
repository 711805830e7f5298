"""Masks text, commands and structured data."""

from __future__ import annotations

import bisect
import itertools
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

from mldiag.model.secret_hints import names_something_public
from mldiag.model.secrets.known import MASK, KnownValues
from mldiag.model.secrets.names import (
    Sensitivity,
    describes_a_secret,
    sensitivity_of,
    sensitivity_of_key,
    words_of,
)
from mldiag.model.secrets.patterns import TextSpan, pattern
from mldiag.model.secrets.scanner import Scanner, merged
from mldiag.model.secrets.shapes import URL_PASSWORD, secret_arguments
from mldiag.model.secrets.values import is_ordinary_name, is_secret, is_special_token

_MIN_LEARNED = 6  # shorter values would mask ordinary words and numbers everywhere
_FLAG = pattern(r"--?[A-Za-z][\w.-]*")
_ASSIGNED_NAME = pattern(r"[+\w./-]+")
_MAY_NAME_A_SECRET = pattern(r"(?i)(?:pass|pwd|secret|token|key|sig|auth)\w{0,20}\\?[\"']? ?[=:]|:/.{0,600}@")
_NAME_PARTS = pattern(r"[/:]")
_ENTRY_NAMES = ("name", "key", "parameterkey")


class Masker:
    """Masks secrets by name and by shape. It also learns their values, and then masks those anywhere.

    The masker's owner may set ``refresh``. Call it before masking a running job's new output, so that the
    masker learns the secrets that the job has reported since.
    """

    def __init__(self) -> None:
        self.refresh: Callable[[], None] = lambda: None
        self._known = KnownValues()
        self._public_names: set[str] = set()

    @property
    def values(self) -> tuple[str, ...]:
        """The secrets that it has learned, in each spelling, longest first."""
        return self._known.forms

    @property
    def binary_values(self) -> list[bytes]:
        """Those of ``values`` that are safe to overwrite in a binary file."""
        return self._known.distinct_bytes

    def add(self, secrets: Iterable[str]) -> None:
        """Learns values, except a common word, or one that is also the name of a user or a database."""
        self._known.add(secret for secret in secrets if secret not in self._public_names)

    def learn_environment(self, environment: Mapping[str, str]) -> None:
        variables = list(environment.items())
        for name, value in variables:
            if names_something_public(name) and "@" not in value:
                self._note_public_names(_NAME_PARTS.split(value))
        for _, value in variables:
            self._learn_text(value)
        self._learn(
            value for key, value in variables if key != "PWD" and is_secret(sensitivity_of(key), value)
        )

    def learn_command(self, command: Sequence[str]) -> None:
        for argument, spans in zip(command, _secrets_of_command(command)):
            self._learn_text(argument)
            self._learn(argument[start:end] for start, end in spans)

    def learn_config(self, value: Any, secret: bool = False) -> None:
        """Learn a config's secrets. ``secret`` says that all of ``value`` is under a secret's name."""
        if isinstance(value, dict):
            for key, item, level in _entries(value):
                is_inherited = secret and not describes_a_secret(str(key))
                self.learn_config(item, is_inherited or _holds_secret(level, key, item))
        elif isinstance(value, (list, tuple)):
            if all(isinstance(item, str) for item in value):
                self.learn_command(value)
            for item in value:
                self.learn_config(item, secret)
        elif isinstance(value, str):
            self._learn_text(value)
            if secret and is_secret(Sensitivity.SECRET, value):
                self._learn([value])

    def _learn_text(self, text: str) -> None:
        """Learn the secrets embedded in a longer value, such as a URL or a connection's JSON."""
        if _MAY_NAME_A_SECRET.search(text):
            for url in URL_PASSWORD.finditer(text):
                self._note_public_names([url["user"]])
                self._learn([unquote(url["secret"])])
            self._learn(text[start:end] for start, end in Scanner().secrets_in(text))

    def _note_public_names(self, names: Iterable[str]) -> None:
        self._public_names.update(name for name in names if name and is_ordinary_name(name))

    def _learn(self, values: Iterable[str]) -> None:
        self.add(value for value in values if len(value) >= _MIN_LEARNED)

    def known(self, text: str) -> str:
        """Masks only the values that it has learned."""
        return self._known.mask(text)

    def text(self, text: str) -> str:
        """Return a masked copy of the text, with the same number of lines."""
        return self.stream().text(text)

    def stream(self) -> StreamMasker:
        """Return a masker for text that arrives in pieces."""
        return StreamMasker(self)

    def command(self, command: Sequence[str]) -> list[str]:
        found = _secrets_of_command(command)
        return [self.text(_replaced(argument, spans)) for argument, spans in zip(command, found)]

    def data(self, value: Any) -> Any:
        """Return a masked copy of JSON-like data. Everything under a secret's name is masked."""
        if isinstance(value, dict):
            return {
                self._key(key): MASK if _holds_secret(level, key, item) else self.data(item)
                for key, item, level in _entries(value)
            }
        if isinstance(value, (list, tuple)):
            if all(isinstance(item, str) for item in value):
                return self.command(value)
            if (
                len(value) == 2
                and isinstance(value[0], str)
                and sensitivity_of(value[0]) >= Sensitivity.SECRET
            ):
                return [value[0], self.data({value[0]: value[1]}).popitem()[1]]
            return [self.data(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _key(self, key: Any) -> Any:
        return self.text(key) if isinstance(key, str) else key


class StreamMasker:
    """Masks one stream piece by piece, as if it had the whole. Each piece ends at the end of a line."""

    def __init__(self, masker: Masker) -> None:
        self._masker, self._scanner = masker, Scanner()

    def text(self, text: str) -> str:
        text = self._masker.known(text)
        return _replaced(text, self._scanner.secrets_in(text))

    def skip(self) -> None:
        """Record that some of the stream is missing before the next piece."""
        self._scanner.skip()


def _replaced(text: str, spans: list[TextSpan]) -> str:
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start])
        position = end
    return MASK.join([*kept, text[position:]])


def _entries(mapping: dict[Any, Any]) -> Iterator[tuple[Any, Any, Sensitivity]]:
    """Yield each key, value and rating. In ``{name: X, value: Y}``, Y is rated by the name X."""
    named = next((item for key, item in mapping.items() if str(key).lower() in _ENTRY_NAMES), None)
    for key, item in mapping.items():
        is_named = isinstance(named, str) and str(key).lower() in ("value", "parametervalue")
        yield key, item, sensitivity_of_key(str(named if is_named else key))


def _holds_secret(level: Sensitivity, name: Any, value: Any) -> bool:
    if not level or value is None or isinstance(value, bool):
        return False
    if isinstance(value, dict):
        return level >= Sensitivity.SECRET and bool(value)
    if isinstance(value, (list, tuple)):
        weaker = Sensitivity.POSSIBLE if level == Sensitivity.TOKEN else level
        return any(_holds_secret(weaker, name, item) for item in value)
    # A tokenizer's output is not in a config, so here a token that reads as a word is a secret too.
    if level == Sensitivity.TOKEN and isinstance(value, str) and words_of(str(name)) == ["token"]:
        level = Sensitivity.TOKEN if is_special_token(value) else Sensitivity.SECRET
    return is_secret(level, str(value))


def _secrets_of_command(command: Sequence[str]) -> list[list[TextSpan]]:
    """For each argument, the secrets that only its role in the command shows."""
    found: list[list[TextSpan]] = [[] for _ in command]
    for at, argument in enumerate(command):
        name, _, value = argument.partition("=")
        is_shell_line = name.isupper() and " " in value
        is_assignment = _ASSIGNED_NAME.fullmatch(name) and not is_shell_line
        if is_assignment and _holds_secret(sensitivity_of_key(name), name, value):
            found[at].append((len(name) + 1, len(argument)))
        if at and _is_value_of(command[at - 1], argument):
            found[at].append((0, len(argument)))
    # Spaces inside an argument are replaced, so that the patterns take it as one.
    line = " ".join(argument.replace(" ", "\0") for argument in command)
    starts = list(itertools.accumulate((len(argument) + 1 for argument in command), initial=0))
    for start, end in secret_arguments(line):
        at = bisect.bisect_right(starts, start) - 1
        found[at].append((start - starts[at], min(end - starts[at], len(command[at]))))
    return [merged(spans) for spans in found]


def _is_value_of(name: str, value: str) -> bool:
    if value.startswith("--") or not _ASSIGNED_NAME.fullmatch(name):
        return False
    level = sensitivity_of(name)
    if _FLAG.fullmatch(name) and words_of(name)[0] not in ("no", "use"):
        return is_secret(level, value)
    # As in "aws configure set aws_secret_access_key VALUE". It may also be a list of column names.
    is_assignment = "=" in value.rstrip("=")
    return (
        level >= Sensitivity.TOKEN
        and not is_assignment
        and is_secret(Sensitivity.LIKELY, value)
        and not sensitivity_of(value)
    )
