"""Finds secrets that need no name: well-known tokens, passwords in URLs, and the arguments of known tools."""

from __future__ import annotations

from typing import Iterator

from mldiag.model.secrets.names import Sensitivity
from mldiag.model.secrets.patterns import TextSpan, pattern
from mldiag.model.secrets.values import is_secret, looks_generated

_AFTER_SCHEME = r":/(?:/|(?=\w))"  # a URL that has been through pathlib has one slash left
URL_PASSWORD = pattern(
    _AFTER_SCHEME + r"(?P<user>[^\s/:@]{0,256}(?:@[\w.-]{1,100})?):(?!\d+/|//)"
    r"(?P<secret>[^\s/\"]{1,2048}|[^\s@\"]{1,256})(?=@(?!sha256:))"
)
_URL_TOKEN = pattern(_AFTER_SCHEME + r"([\w-]{20,2048})(?=@)")


def _token(start: str, rest: str) -> str:
    return rf"(?P<secret>{start}(?<![A-Za-z0-9]{start}){rest})"


# Between two arguments, in a shell's line or in a printed list.
_GAP = r"""["']?,?[ \t]{1,4}\\?["']?"""
_OTHER_ARGUMENTS = rf"(?=[ \t\"'])[^\n|;&]{{0,300}}?{_GAP}"
_ANY = rf"""[^\s"']{{1,200}}{_GAP}"""
_ARGUMENT = r"""(?P<secret>(?<=")[^"\n]{1,256}(?=")|(?<=')[^'\n]{1,256}(?=')|[^\s"'-][^\s"']*)"""

# A pattern is tried only on text that holds its first entry, which is far quicker to look for.
_TOKENS = [
    (literal, pattern(source))
    for literal, source in (
        ("IA", _token("A[KS]IA", r"[A-Z0-9]{16}\b")),
        ("gh", _token("gh[pousr]_", r"[A-Za-z0-9]{30,}")),
        ("github_pat_", _token("github_pat_", r"\w{30,}")),
        ("glpat-", _token("glpat-", r"[\w-]{20,}")),
        ("hf_", _token("hf_", r"[A-Za-z0-9]{30,}")),
        ("sk-", _token("sk-", r"(?:(?:proj|ant|or|svcacct)-[\w-]{20,}|[A-Za-z0-9]{20,})")),
        ("k_live_", _token("[sr]k_live_", r"[A-Za-z0-9]{20,}")),
        ("xox", _token("xox[abprs]-", r"[\w-]{10,}")),
        ("hooks.slack", _token(r"hooks\.slack\.com/", r"(?:services|workflows|triggers)/[\w/]{20,}")),
        ("/api/webhooks/", r"/api/webhooks/\d{10,25}/(?P<secret>[\w-]{20,})"),
        ("telegram.org", r"telegram\.org/bot\d{5,15}:(?P<secret>[\w-]{20,})"),
        ("AIza", _token("AIza", r"[\w-]{35}")),
        ("ya29.", _token(r"ya29\.", r"[\w.-]{20,}")),
        ("pypi-AgE", _token("pypi-AgE", r"[\w-]{40,}")),
        ("dapi", _token("dapi", r"[0-9a-f]{32}\b")),
        ("wandb_v1_", _token("wandb_v1_", r"\w{30,}")),
        (".eyJ", r"(?P<secret>eyJ(?<![\w-]eyJ)[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]*)"),
        (":5432:", r":5432:[\w*-]{1,64}:[\w*-]{1,64}:(?P<secret>\S+)"),  # a line of .pgpass
    )
]
_ARGUMENTS = [
    (literal, pattern(source), level)
    for literal, source, level in (
        (
            "curl",
            rf"curl{_OTHER_ARGUMENTS}(?:-[a-zA-Z]{{0,4}}[uU]|--(?:proxy-)?user)(?:=|{_GAP})?"
            r"""[^\s:"']{0,100}:(?P<secret>[^\s"']+)""",
            Sensitivity.PASSWORD,
        ),
        (
            "login",
            rf"login(?:(?<=wandb login)|(?<=wandb', 'login)|(?<=wandb\", \"login))"
            rf"(?:{_GAP}--(?:host{_GAP}\S{{1,200}}?|[\w=:/.-]{{1,200}})){{0,4}}{_GAP}{_ARGUMENT}",
            Sensitivity.TOKEN,
        ),
        ("login", rf"login{_OTHER_ARGUMENTS}-p{_GAP}{_ARGUMENT}", Sensitivity.PASSWORD),
        (
            "login(",
            r"""login\(["'](?:[^"'\n]{1,100}["'], ?["'])?(?P<secret>[^"'\n]{1,256})["'](?!, ?["'])""",
            Sensitivity.LIKELY,
        ),
        ("Auth(", r"""Auth\(["'][^"'\n]{0,100}["'], ?["'](?P<secret>[^"'\n]{1,256})""", Sensitivity.PASSWORD),
        ("twine", rf"twine{_OTHER_ARGUMENTS}-p{_GAP}{_ARGUMENT}", Sensitivity.PASSWORD),
        ("alias", rf"alias{_GAP}set{_OTHER_ARGUMENTS}https?://{_ANY}{_ANY}{_ARGUMENT}", Sensitivity.PASSWORD),
        ("sshpass", rf"sshpass{_GAP}-p(?:{_GAP})?{_ARGUMENT}", Sensitivity.PASSWORD),
        ("mysql", rf"""mysql(?:dump|admin)?{_OTHER_ARGUMENTS}-p["']?{_ARGUMENT}""", Sensitivity.PASSWORD),
        ("mongo", rf"mongo(?:sh|dump|restore)?{_OTHER_ARGUMENTS}-p{_GAP}{_ARGUMENT}", Sensitivity.PASSWORD),
        ("redis-cli", rf"redis-cli{_OTHER_ARGUMENTS}-a{_GAP}{_ARGUMENT}", Sensitivity.PASSWORD),
        ("-stdin", rf"echo{_GAP}{_ARGUMENT}[\"']? ?\|[^\n|]{{0,300}}-stdin", Sensitivity.PASSWORD),
        ("IDENTIFIED BY", rf"IDENTIFIED BY{_GAP}{_ARGUMENT}", Sensitivity.PASSWORD),
        ("@tcp(", r":(?P<secret>[^\s:@]{1,100})@tcp\(", Sensitivity.PASSWORD),
        ("Bearer ", r"Bearer (?P<secret>[\w.~+/=-]{12,})", Sensitivity.TOKEN),
    )
]


def shaped_secrets(text: str) -> Iterator[TextSpan]:
    if "@" in text:
        for found in URL_PASSWORD.finditer(text):
            if is_secret(Sensitivity.PASSWORD, found["secret"]):
                yield found.span("secret")
        yield from (found.span(1) for found in _URL_TOKEN.finditer(text) if looks_generated(found[1]))
    for literal, shape in _TOKENS:
        if literal in text:
            yield from (found.span("secret") for found in shape.finditer(text))
    yield from secret_arguments(text)


def secret_arguments(text: str) -> Iterator[TextSpan]:
    """Find secrets that tools take by position or after a short flag, as ``curl -u user:pw`` does."""
    for literal, shape, level in _ARGUMENTS:
        if literal in text:
            for found in shape.finditer(text):
                if is_secret(level, found["secret"]):
                    yield found.span("secret")
