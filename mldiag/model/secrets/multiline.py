"""Follows secret values over several lines. Each class keeps its state, so lines may arrive singly."""

from __future__ import annotations

from mldiag.model.secrets.names import Sensitivity, sensitivity_of
from mldiag.model.secrets.patterns import TextSpan, pattern
from mldiag.model.secrets.values import is_secret, is_word

_DIGITS = str.maketrans("123456789", "000000000")
_INDENT = pattern(r"[ \t│├└─]*")
_QUOTED = r"""(?P<quote>\\{0,7}["'])(?P<quoted>(?:(?!(?P=quote))(?:[^\\\n]|\\.))*)(?P=quote)?"""
_ITEM = pattern(
    rf"""(?P<open>[\[{{(])|(?P<close>[\]}})])|(?:[bru]?{_QUOTED}|\\[nrt]|(?P<bare>[^\s\[\]{{}}(),:="'\\]+))"""
    r"""(?P<is_name>[ ]?[:=](?![=,\]})])|\()?"""
)
_YAML_ENTRY = pattern(r"""(?:- +)*(?P<name>["']?[\w./ -]{1,80}["']?[ ]?(?::| =)(?: +|$))?""")
_SECTION_ENTRY = pattern(r"[\w.-]{1,80} = |#")
_ELEMENT_TEXT = pattern(r"(?:<[^<>]*>)?([^<]*)")
_STRING_PART = pattern(r"""[bru]?(["'])(?P<text>(?:(?!\1)(?:[^\\\n]|\\.))*)\1(?P<last>[,)}\]].*)?\s*$""")
_VALUE_ENTRY = pattern(r"""(?i)["']?\w{0,12}value["']? ?[:=] ?["']?(?P<text>.*?)["']?,?$""")
_KEY_LINE = pattern(r"""(?<![^\s"'])(?P<text>[A-Za-z0-9+/=]+)(?:\\n)?["',\s]{0,4}$""")
_KEY_HEADER = pattern(r"(?:Proc-Type|DEK-Info|Version|Comment): ")
_RULE = pattern(r"[\s|:+=─━┃│┡┠┢╇╈┼├┤┩╞╪╡═-]*")
_CELLS = {"|": pattern(r"[^|│┃]+"), ",": pattern(r"(?:^|(?<=,))[^,]*"), " ": pattern(r"\S+")}


class Continuation:
    """Reads the later lines of a value. ``head`` preceded its name, and may prefix every line."""

    most_lines = 2000

    def __init__(self, level: Sensitivity = Sensitivity.SECRET, head: str = "") -> None:
        self.level, self._lines = level, 0
        self._column = len(head.rstrip("\"'"))
        prefix = head.rstrip(" \t\"'{[(│├└─").translate(_DIGITS)
        # A dash may end a log's prefix, or start a list's item.
        variants = (prefix, prefix.rstrip("-").rstrip(), prefix.rstrip(" -"))
        self._prefixes = variants if prefix.strip(" -") else ("",)

    def take(self, line: str, spans: list[TextSpan]) -> bool:
        """Adds the places of the line's secrets to ``spans``. Returns whether the value may go on."""
        self._lines += 1
        return self._lines <= self.most_lines and self._take(line, spans)

    def _take(self, line: str, spans: list[TextSpan]) -> bool:
        raise NotImplementedError

    def _content(self, line: str) -> tuple[int, int]:
        """Where the line's own text starts, and how much deeper it is indented than the name."""
        prefix = self._prefix_of(line)
        indent = _INDENT.match(line, len(prefix or ""))
        start = indent.end() if indent else 0
        return start, start if prefix is None else start - self._column

    def _prefix_of(self, line: str) -> str | None:
        return next((each for each in self._prefixes if line[: len(each)].translate(_DIGITS) == each), None)

    def _add(self, line: str, start: int, end: int, spans: list[TextSpan]) -> None:
        if is_secret(self.level, line[start:end]):
            spans.append((start, end))


class Brackets(Continuation):
    """A list, a dictionary or a call. Its values are masked, and its keys stay."""

    def __init__(self, level: Sensitivity, head: str) -> None:
        super().__init__(level, head)
        self._depth = 0

    def scan(self, text: str, start: int, end: int, spans: list[TextSpan]) -> int | None:
        """Returns where the outermost bracket closes, if it does."""
        for item in _ITEM.finditer(text, start, end):
            if item["open"] or item["is_name"] == "(":
                self._depth += 1
            elif item["close"]:
                self._depth -= 1
                if self._depth <= 0:
                    return item.end()
            elif not item["is_name"] and (item["quoted"] or item["bare"]):
                self._add(text, *item.span("quoted" if item["quoted"] else "bare"), spans)
        return None

    def _take(self, line: str, spans: list[TextSpan]) -> bool:
        start, _ = self._content(line)
        # A bracket that is never closed must not hide the rest of the log.
        is_inside = line[start : start + 1] in "\"'[]{}()" or line[start - 1 : start] in (" ", "\t")
        if not is_inside or (self._is_only_prefixed(line, start) and line[start:][:1].isalnum()):
            return False
        return self.scan(line, start, len(line), spans) is None

    def _is_only_prefixed(self, line: str, start: int) -> bool:
        prefix = self._prefix_of(line)
        return bool(prefix and start == len(prefix) + 1)


class IndentedBlock(Continuation):
    """What is indented below ``name:``, as in YAML. With ``is_text``, its lines hold no keys."""

    def __init__(self, level: Sensitivity, head: str, is_text: bool = False) -> None:
        super().__init__(level, head)
        self._is_text = is_text

    def _is_inside(self, content: str, deeper: int) -> bool:
        is_item = deeper == 0 and content.startswith("- ") and not self._is_text
        return (deeper > 0 or is_item) and not content.startswith('File "')

    def _take(self, line: str, spans: list[TextSpan]) -> bool:
        start, deeper = self._content(line)
        end = len(line.rstrip())
        if start >= end:
            return True
        if not self._is_inside(line[start:end], deeper):
            # A prompt's answer is not indented.
            if (
                self._lines == 1
                and is_secret(Sensitivity.POSSIBLE, line[start:end])
                and ":" not in line[start:]
            ):
                spans.append((start, end))
            return False
        entry = None if self._is_text else _YAML_ENTRY.match(line, start)
        start = entry.end() if entry else start
        name = entry["name"] if entry else None
        if name and sensitivity_of(name) == Sensitivity.PLAIN and _is_setting(name):
            return True
        value = line[start:end].rstrip(",")
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
        is_a_variables_name = value.isupper() and "_" in value and is_word(value.rpartition("_")[2])
        if not (value.startswith("#") or (is_a_variables_name and sensitivity_of(value))):
            self._add(line, start + is_quoted, start + len(value) - is_quoted, spans)
        return True


class IniSection(IndentedBlock):
    """The entries below ``[secrets]``, as in TOML and INI files."""

    def _is_inside(self, content: str, deeper: int) -> bool:
        return bool(_SECTION_ENTRY.match(content))


class XmlElement(Continuation):
    """What is indented inside an XML element."""

    def _take(self, line: str, spans: list[TextSpan]) -> bool:
        start, deeper = self._content(line)
        text = _ELEMENT_TEXT.match(line, start)
        if text and deeper > 0:
            self._add(line, *text.span(1), spans)
        return deeper > 0


def _is_setting(name: str) -> bool:
    """Whether a key says where a secret comes from, as those of a Kubernetes volume do."""
    return name.strip("\"': =") in ("secretName", "type", "path", "file", "backend", "defaultMode")


class OpenQuote(Continuation):
    """A string whose closing quote is on a later line."""

    most_lines = 100

    def __init__(self, level: Sensitivity, head: str, quote: str) -> None:
        super().__init__(level, head)
        self._quote = quote

    def _take(self, line: str, spans: list[TextSpan]) -> bool:
        start, deeper = self._content(line)
        close = line.find(self._quote, start)
        text = line[start:] if close < 0 else line[start:close]
        # A line that was cut short also leaves a quote open, and ordinary output follows it.
        ends_here = close >= 0 and not line[close + len(self._quote) :].strip(" ,;)}]")
        if len(self._quote) < 3 and deeper <= 0 and not ends_here and (" " in text or is_word(text)):
            return False
        self._add(line, start, start + len(text), spans)
        return close < 0


class StringParts(Continuation):
    """Adjacent string literals, into which ``pprint`` breaks a long string."""

    def _take(self, line: str, spans: list[TextSpan]) -> bool:
        part = _STRING_PART.match(line, self._content(line)[0])
        if part and part["text"]:
            spans.append(part.span("text"))
        return bool(part and not part["last"])


class ValueEntry(Continuation):
    """The ``value:`` line that follows ``name: DB_PASSWORD``."""

    def _take(self, line: str, spans: list[TextSpan]) -> bool:
        entry = _VALUE_ENTRY.match(line, self._content(line)[0])
        if entry:
            self._add(line, *entry.span("text"), spans)
        return False


class NextArgument(Continuation):
    """The value of a flag that ends its line, in a shell's command or in a printed list."""

    def _take(self, line: str, spans: list[TextSpan]) -> bool:
        start = self._content(line)[0]
        value = line[start:].rstrip(" \\,]")
        is_quoted = value[:1] in ("'", '"')
        if (is_quoted or " " not in value) and not value[is_quoted:].startswith("-"):
            self._add(line, start + is_quoted, start + len(value) - is_quoted, spans)
        return False


class TableColumn(Continuation):
    """The cells below a table's heading. They are counted from the right, as an index has no heading."""

    def __init__(self, heading: str, at: int, delimiter: str) -> None:
        super().__init__(Sensitivity.LIKELY)
        self._cells = _CELLS[delimiter]
        cells = list(self._cells.finditer(heading))
        self._count, self._from_right = len(cells), sum(cell.end() > at for cell in cells)
        self._has_index = delimiter == " "

    def _take(self, line: str, spans: list[TextSpan]) -> bool:
        if line and _RULE.fullmatch(line[-8:]) and line[-8:].strip(" |│┃"):
            return True
        cells = list(self._cells.finditer(line.rstrip()))
        if not self._from_right or not 0 <= len(cells) - self._count <= self._has_index:
            return False
        cell = cells[-self._from_right]
        start = cell.end() - len(cell[0].lstrip())
        self._add(line, start, start + len(cell[0].strip()), spans)
        return True


class PrivateKey(Continuation):
    """The body of a PEM key. Lines of other threads and ranks may come between its own."""

    most_lines = 400
    _MAX_STRAY_LINES = 20

    def __init__(self, is_certain: bool = True) -> None:
        """Without ``is_certain``, output is missing before the next line, and a key may have begun there."""
        super().__init__()
        self._is_certain, self._stray = is_certain, 0

    def _take(self, line: str, spans: list[TextSpan]) -> bool:
        end = line.find("-----END ")
        body = _KEY_LINE.search(line if end < 0 else line[:end])
        if not self._is_certain:
            if body and len(body["text"]) in (64, 70, 76) and is_secret(Sensitivity.POSSIBLE, body["text"]):
                self._is_certain = True
            else:
                return False
        if body and _is_body(body["text"]):
            spans.append(body.span("text"))
        elif line.strip() and not _KEY_HEADER.search(line):
            self._stray += 1
        return end < 0 and self._stray <= self._MAX_STRAY_LINES


def _is_body(text: str) -> bool:
    """The end of a message, such as "loss 3" or "still here", is no part of a key."""
    return len(text) >= 12 or not (text.isdigit() or (is_word(text) and not text.isupper()))
