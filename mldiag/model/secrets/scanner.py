"""Finds the secrets in text by the names beside them, in whatever notation a program printed them.

It looks for a few literal words, judges the name around each, and then reads the separator and the value.
Every look at the text is bounded, or moves the position past what it read, so the time is linear.
"""

from __future__ import annotations

from mldiag.model.secrets import multiline, notation
from mldiag.model.secrets.multiline import Continuation
from mldiag.model.secrets.names import Sensitivity, sensitivity_of, words_of
from mldiag.model.secrets.patterns import TextSpan
from mldiag.model.secrets.shapes import shaped_secrets
from mldiag.model.secrets.values import MAX_EXAMINED, is_secret, is_word, looks_generated
from mldiag.model.secrets.vocabulary import COMMON_WORDS, MESSAGE_WORDS

_MAX_HEAD = 300
_FOLDED_AFTER = 60


class Scanner:
    """Takes a stream's text in pieces that end at line ends, and remembers values that are still open."""

    def __init__(self) -> None:
        self._open: dict[type, Continuation] = {}

    def skip(self) -> None:
        """Record that some of the stream is missing before the next piece."""
        self._open = {multiline.PrivateKey: multiline.PrivateKey(is_certain=False)}

    def secrets_in(self, text: str) -> list[TextSpan]:
        """Return the secrets' spans in order. None includes a line break, so masking keeps the lines."""
        scan = _Scan(text)
        for continuation in self._open.values():
            scan.follow(continuation, 0)
        scan.find_private_keys()
        scan.find_named_values()
        self._open = scan.still_open
        return merged([*scan.spans, *shaped_secrets(text)])


def merged(spans: list[TextSpan]) -> list[TextSpan]:
    result: list[TextSpan] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        elif start < end:
            result.append((start, end))
    return result


class _Scan:
    """The state of scanning one piece of text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.spans: list[TextSpan] = []
        self.still_open: dict[type, Continuation] = {}
        self._followed_to: dict[type, int] = {}
        self._read_to = 0
        self._line_start, self._line_end = 0, -1
        self._weak_brackets_end = 0

    def follow(self, continuation: Continuation, at: int) -> None:
        """Feed it the lines from ``at`` on, unless another of its class has already read them."""
        text, kind = self.text, type(continuation)
        if kind in self.still_open or at < self._followed_to.get(kind, 0):
            return
        while at < len(text):
            end = _end_of_line(text, at)
            found: list[TextSpan] = []
            continues = continuation.take(text[at:end].rstrip("\r"), found)
            self.spans += [(at + first, at + last) for first, last in found]
            at = self._followed_to[kind] = end + 1
            if not continues:
                return
        self.still_open[kind] = continuation

    def find_private_keys(self) -> None:
        text, at = self.text, 0
        while begin := notation.PRIVATE_KEY.search(text, at):
            self._go_to(begin.end())
            close = text.find("-----END ", begin.end(), self._line_end)
            at = self._line_end if close < 0 else close
            if text[begin.end() : at].strip(" \r\"',") not in ("", "\\n"):
                self.spans.append((begin.end(), at))
            if close < 0:
                self._followed_to.pop(multiline.PrivateKey, None)
                self.still_open.pop(multiline.PrivateKey, None)
                self.follow(multiline.PrivateKey(), at + 1)
        self._line_start, self._line_end = 0, -1

    def find_named_values(self) -> None:
        text = self.text
        lowered = text.lower() if text.isascii() else text.encode("ascii", "replace").decode().lower()
        hints = {found.end(): found.start() for hint in notation.HINTS for found in hint.finditer(lowered)}
        for end, at in sorted(hints.items()):
            if at >= self._read_to:
                before = notation.NAME_BACKWARDS.match(text[max(0, at - 80) : at][::-1])
                start = at - (before.end() if before else 0)
                self._read_name(start, start + len(text[start:end].rstrip(".")))

    def _go_to(self, at: int) -> None:
        if at > self._line_end:
            self._line_start = self.text.rfind("\n", max(0, self._line_end), at) + 1
            self._line_end = _end_of_line(self.text, at)

    def _head(self, start: int) -> str:
        return self.text[self._line_start : min(start, self._line_start + _MAX_HEAD)]

    def _follow_next_lines(self, continuation: Continuation) -> None:
        self.follow(continuation, self._line_end + 1)

    def _read_name(self, start: int, end: int) -> None:
        text = self.text
        name, before = text[start:end], text[max(0, start - 20) : start]
        level = sensitivity_of(name)
        is_ambiguous = Sensitivity.PLAIN < level <= Sensitivity.TOKEN and name.isalpha() and name != "PASS"
        if is_ambiguous and (word := notation.WORD_BEFORE.search(before)):  # "API key", "ms/token"
            level = sensitivity_of(f"{word[1]} {name}".lower())
        if not level:
            return
        self._go_to(start)
        in_query = before[-1:] in ("?", "&") and text.startswith("=", end)
        if in_query:
            value = notation.QUERY_VALUE.match(text, end + 1)
            signs_the_url = name.lower() in ("key", "sig", "signature")
            self._mask_if(
                Sensitivity.TOKEN if signs_the_url else level, end + 1, value.end() if value else end
            )
        elif (notation.IS_A_NAME.search(before) and self._read_named_entry(level, start, end)) or (
            level >= Sensitivity.SECRET and self._read_group(level, name, start, end)
        ):
            return
        elif separator := notation.SEPARATOR.match(text, end, self._line_end):
            self._read_after(level, start, name, separator.lastgroup or "", separator.end())
        if level >= Sensitivity.SECRET and not in_query:
            self._follow_column(start, end)

    def _read_group(self, level: Sensitivity, name: str, start: int, end: int) -> bool:
        """Read a name that heads other entries: ``[secrets]``, a printed tree's branch, ``secrets/db``."""
        text, before = self.text, self.text[max(0, start - 2) : start]
        if before[-1:] == "[" and text.startswith("]", end) and self._ends_line(end + 1):
            self._follow_next_lines(multiline.IniSection(level, self._head(start)))
        elif before == "─ " and self._ends_line(end):
            self._follow_next_lines(multiline.IndentedBlock(level, self._head(start)))
        elif name.endswith("s") and before[-1:] != "/" and (member := notation.MEMBER.match(text, end)):
            if separator := notation.SEPARATOR.match(text, member.end(), self._line_end):
                self._read_after(Sensitivity.LIKELY, start, name, separator.lastgroup or "", separator.end())
        else:
            return False
        return True

    def _read_escaped_block(self, level: Sensitivity, start: int, at: int) -> None:
        """Read YAML inside a quoted string, whose line breaks are escaped."""
        text = self.text
        head = text[max(self._line_start, start - 80) : start]
        block = multiline.IndentedBlock(_inside(level), " " * (len(head) - len(head.rstrip(" "))))
        while text.startswith("\\n", at) and (line := notation.ESCAPED_LINE.match(text, at + 2)):
            found: list[TextSpan] = []
            continues = block.take(line[0], found)
            self.spans += [(line.start() + first, line.start() + last) for first, last in found]
            if not continues:
                break
            at = self._read_to = line.end()

    def _read_named_entry(self, level: Sensitivity, start: int, end: int) -> bool:
        """Read ``name: DB_PASSWORD``, whose value is in the next entry."""
        if follows := notation.VALUE_FOLLOWS.match(self.text, end, self._line_end):
            self._read_value(level, start, follows.end(), "equals")
        elif self._ends_line(end, "\"', \r"):
            head = self._head(start).rstrip("\"' :=").rstrip("\"'")
            self._follow_next_lines(multiline.ValueEntry(level, head.rpartition(" ")[0] + " "))
        else:
            return False
        return True

    def _ends_line(self, at: int, ignored: str = " \r") -> bool:
        return self._line_end - at < 200 and not self.text[at : self._line_end].strip(ignored)

    def _read_after(self, level: Sensitivity, start: int, name: str, separator: str, at: int) -> None:
        text = self.text
        is_flag = name.startswith("-") and (name.startswith("--") or text[start - 1 : start] in " \n\"'")
        if is_flag and separator in ("space", "padding", "comma"):
            if self._ends_line(at, " \\\r"):
                if separator == "comma" or text.startswith("\\", at):
                    self._follow_next_lines(multiline.NextArgument(level, self._head(start)))
            elif not text[at : at + 3].lstrip("\"'").startswith("-"):
                self._read_value(level, start, at, "space" if _is_switch(name) else "flag")
        elif separator == "comma":
            self._read_pair(level, start, at)
        elif separator == "tag":
            close = text.find("</", at, min(self._line_end, at + 8192))
            if text[start - 1 : start] in ("<", ":"):
                if close > 0:
                    self._mask_if(level, at, close)
                elif self._ends_line(at):
                    self._follow_next_lines(multiline.XmlElement(_inside(level), self._head(start - 1)))
        elif separator == "html_cell":
            close = text.find("</t", at, min(self._line_end, at + 8192))
            if close > 0 and text[at:close].lower() not in COMMON_WORDS:
                self._mask_if(level, at, close)
        elif separator == "cell":
            cell = notation.CELL.match(text, at, min(self._line_end, at + 8192))
            value = cell[0].rstrip() if cell else ""
            # After a later cell that holds only a name, a plain word is the next column's heading.
            is_first = not self._head(start).strip(" |│┃*`")
            is_heading = value.lower() in COMMON_WORDS or not (
                is_first or is_secret(Sensitivity.LIKELY, value)
            )
            if self._opens_cell(start) and not is_heading:
                self._mask_if(level, at, at + len(value))
        elif separator == "colon" and level >= Sensitivity.SECRET and text.startswith("\\n", at):
            self._read_escaped_block(level, start, at)
        elif self._ends_line(at) or notation.BLOCK_TEXT.match(text, at, self._line_end):
            if separator == "colon" and self._is_a_key(start):
                is_text = not self._ends_line(at)
                self._follow_next_lines(multiline.IndentedBlock(_inside(level), self._head(start), is_text))
        else:
            self._read_value(level, start, at, separator)

    def _opens_cell(self, start: int) -> bool:
        before = self.text[max(self._line_start, start - 200) : start]
        return before.rstrip(" \t*`")[-1:] in "|│┃" or not before[-1:].isspace() or "|" in before

    def _is_a_key(self, start: int) -> bool:
        """Whether the name stands by itself, and is not the last word of a sentence."""
        before = self.text[max(self._line_start, start - 20) : start]
        word = notation.WORD_BEFORE.search(before)
        return not word or word[1].isupper()

    def _read_pair(self, level: Sensitivity, start: int, at: int) -> None:
        """Read ``("password", "value")``. A longer list, or one in square brackets, may be of names."""
        opening = self.text[max(0, start - 10) : start].rstrip("\\\"'b")
        if opening[-1:] in ("(", "[") and self.text[start - 1] in "\"'":
            is_tuple = opening[-1] == "(" and not opening[-2:-1].isalnum()
            self._read_value(level if is_tuple else min(level, Sensitivity.LIKELY), start, at, "comma")

    def _read_value(self, level: Sensitivity, start: int, at: int, separator: str) -> None:
        text = self.text
        if separator == "space":  # a sentence, in which only the value can show that it is a secret
            level = Sensitivity.POSSIBLE if level > Sensitivity.POSSIBLE else Sensitivity.PLAIN
        if quote := notation.OPENING_QUOTE.match(text, at, self._line_end):
            self._read_string(level, start, quote.end(), quote[1])
        elif notation.REFERENCE.match(text, at, self._line_end) or not level:
            return
        elif (bracket := notation.OPENING_BRACKET.match(text, at, self._line_end)) and separator != "space":
            self._read_brackets(level, start, at, bracket[0][:-1])
        elif separator != "comma":
            self._read_bare(level, start, at, separator)

    def _read_string(self, level: Sensitivity, start: int, at: int, quote: str) -> None:
        text = self.text
        limit = self._line_end if level >= Sensitivity.SECRET else min(self._line_end, at + 32 * MAX_EXAMINED)
        body = notation.STRING_BODY[quote].match(text, at, limit) if quote in notation.STRING_BODY else None
        close = body.end() if body else text.find(quote, at, limit)
        close = limit if close < 0 else close
        if scheme := notation.SCHEME.match(text, at, close):
            at, level = scheme.end(), max(level, Sensitivity.TOKEN)
        is_masked = self._mask_if(level, at, close)
        if level >= Sensitivity.SECRET:
            self._read_to = max(self._read_to, close * is_masked, close * (close == limit))
        if close == self._line_end and level >= Sensitivity.SECRET and (is_masked or len(quote) == 3):
            self._follow_next_lines(multiline.OpenQuote(level, self._head(start), quote))
        elif is_masked and self._ends_line(close + len(quote)):
            self._follow_next_lines(multiline.StringParts(level, self._head(start)))

    def _read_brackets(self, level: Sensitivity, start: int, at: int, called: str) -> None:
        is_password_with_bracket = looks_generated(called) or (called[-1:].isdigit() and called[:1].isupper())
        if is_password_with_bracket:
            return self._read_bare(level, start, at, "equals")
        is_code = called and (notation.LOOK_UP.search(called) or not called.rpartition(".")[2][:1].isupper())
        level = min(level, Sensitivity.POSSIBLE) if is_code else _inside(level)
        starts_with_digit = self.text[at + 1 : at + 2].isdigit()
        if level < Sensitivity.SECRET and (at < self._weak_brackets_end or starts_with_digit):
            return None
        brackets = multiline.Brackets(level, self._head(start))
        close = brackets.scan(self.text, at + len(called), self._line_end, self.spans)
        if level >= Sensitivity.SECRET:
            self._read_to = close or self._line_end
        else:  # a stronger name inside it must still be read
            self._weak_brackets_end = close or self._line_end
        if close is None and level > Sensitivity.POSSIBLE:
            self._follow_next_lines(brackets)
        return None

    def _read_bare(self, level: Sensitivity, start: int, at: int, separator: str) -> None:
        text = self.text
        scheme = notation.SCHEME.match(text, at, self._line_end)
        if scheme and separator != "space":
            at, level = scheme.end(), Sensitivity.TOKEN
        end = self._end_of_word(at, at + MAX_EXAMINED)
        word, words = text[at:end], words_of(text[start:at])
        if words[-1:] in (["cookie"], ["cookies"]) and "=" in word:
            cookies = notation.COOKIES.match(text, at, self._line_end)
            self._mask_if(Sensitivity.SECRET, at, cookies.end() if cookies else end)
            return
        is_spaced = separator != "flag" and text[at - 1] in " \t"
        if separator in ("padding", "leader") and not self._ends_line(end):
            level = min(level, Sensitivity.LIKELY)
        if words == ["token"] and separator == "equals" and self._ends_line(end) and _is_rare_word(word):
            level = Sensitivity.SECRET  # a tokenizer's output goes on with an id, a tag or a probability
        if not is_secret(level, word) or self._is_variable(word, words, end):
            return
        if separator == "flag" and word.lower() in MESSAGE_WORDS:  # an error about the flag
            return
        if separator not in ("equals", "flag") and self._is_message(start, at, end):
            return
        if len(word) > MAX_EXAMINED - 8:
            end = self._end_of_word(at, self._line_end)
        if level >= Sensitivity.SECRET and is_spaced:
            end = self._end_of_phrase(end, is_word(word))
            if separator == "colon" and self._ends_line(end) and end - start > _FOLDED_AFTER:
                # YAML folds a long value onto indented lines.
                self._follow_next_lines(multiline.IndentedBlock(level, self._head(start), is_text=True))
        self.spans.append((at, end))
        self._read_to = end

    def _end_of_word(self, at: int, limit: int) -> int:
        found = notation.BARE.match(self.text, at, min(limit, self._line_end))
        return at + len(found[0].rstrip(",;)}]`")) if found else at

    def _end_of_phrase(self, end: int, is_all_words: bool) -> int:
        """Extend a value over a passphrase's spaces, but not into a sentence that follows it."""
        while more := notation.MORE_WORDS.match(self.text, end, self._line_end):
            if not is_all_words and more[1].lower() in MESSAGE_WORDS:
                break
            end = more.end()
        return end

    def _is_variable(self, word: str, name: list[str], end: int) -> bool:
        """Whether the value is a variable in quoted source code, as in ``login(token=hf_token)``."""
        if not word.replace("_", "").replace(".", "").isalpha() or not sensitivity_of(word):
            return False
        is_argument = self.text[end : end + 1] in (",", ")") and word.islower()
        return words_of(word) == name or is_argument or (word.isupper() and "_" in word)

    def _is_message(self, start: int, at: int, end: int) -> bool:
        """Whether a sentence follows the name, as in "Could not load credentials: file not found"."""
        first = self.text[at:end].rstrip(".:!")
        if first.endswith(("Error", "Exception")) or first.lower() in MESSAGE_WORDS:
            return True
        if not self._is_a_key(start) and first.lower() in COMMON_WORDS:
            return True
        rest = self.text[end : min(end + 60, self._line_end)].lower().split()[:4]
        if not (rest and (is_word(first) or (first.isdigit() and len(first) <= 3))):
            return False
        name = self.text[start:at]
        is_error_class = name[:1].isupper() and not name.isupper() and len(words_of(name)) > 1
        has_message_word = any(word.strip(".,:") in MESSAGE_WORDS for word in rest)
        return has_message_word or is_error_class

    def _mask_if(self, level: Sensitivity, start: int, end: int) -> bool:
        if not is_secret(level, self.text[start : min(end, start + MAX_EXAMINED)]):
            return False
        self.spans.append((start, end))
        self._read_to = end
        return True

    def _follow_column(self, start: int, end: int) -> None:
        """If the line is a table's heading, the secrets are below the name."""
        if self._line_end - self._line_start > _MAX_HEAD:
            return
        line = self.text[self._line_start : self._line_end].rstrip()
        plain = line.replace("│", "|").replace("┃", "|")
        for delimiter, between in (("|", "|"), (",", ","), (" ", "  "), (" ", "\t")):
            heading = plain.rpartition(" ")[2] if between == "," and ", " not in plain else plain
            cells = [cell.strip() for cell in heading.split(between) if cell.strip()]
            if between == "|" and plain.endswith("|") and not plain.lstrip().startswith("|"):
                del cells[0]  # a log's prefix
            has_the_name = len(cells) > 1 and self.text[start:end] in cells
            if has_the_name and all(map(notation.HEADING.fullmatch, cells)):
                self._follow_next_lines(multiline.TableColumn(line, start - self._line_start, delimiter))
                return


def _inside(level: Sensitivity) -> Sensitivity:
    """Return how a name's rating applies to the values in its list or dictionary."""
    return Sensitivity.POSSIBLE if level == Sensitivity.TOKEN else level


def _is_rare_word(word: str) -> bool:
    return len(word) > 5 and word.isascii() and word.isalpha() and word.lower() not in COMMON_WORDS


def _is_switch(flag: str) -> bool:
    """Whether a flag such as ``--no-password`` takes no value."""
    return words_of(flag)[0] in ("no", "use", "ask", "with", "without", "add", "skip")


def _end_of_line(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end
