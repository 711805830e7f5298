"""Rates how strongly a name, such as a key, a flag or a variable, suggests that its value is secret."""

from __future__ import annotations

import enum
import functools

from mldiag.model.secrets.patterns import pattern, word_set


class Sensitivity(enum.IntEnum):
    """How strongly a name suggests a secret. ``values.is_secret`` says which values each level masks."""

    PLAIN = 0
    POSSIBLE = 1  # key, signature: only a value that looks generated
    LIKELY = 2  # MY_KEY, pwd: any value but an ordinary name or path
    TOKEN = 3  # token, my_token: any value but what a tokenizer would print
    SECRET = 4  # api_key, credentials: any value but a file's path
    PASSWORD = 5  # any value


_WORD = pattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = pattern(r"\w*(?:password|passwd|passphrase|passcode)s?")
_SECRET = pattern(
    r"\w*(?:secret|apikey|accesskey|secretkey|privatekey|privkey|authkey|credential)s?|creds|authorization"
)
_GROUP = pattern(r"(?i)(?:^|[./_])(?:secrets|credentials|creds|passwords|api_?keys)[./]")

# Last words that say in which form a secret is given.
_FORMS = word_set("value val b base str string data raw plain plaintext text hex json bytes content v")
# Last words that make a name describe a secret, as in password_file, or an error about one.
_DESCRIPTIONS = word_set("""
    file files filename path paths dir folder name names id ids idx index type types kind backend kwargs env
    var enabled disabled required len length size count num loss acc accuracy bits dim rate ratio prob weight
    error errors exception warning failure failed expired expiry expires expiration ttl timeout lifetime url
    uri endpoint host port region provider providers manager class mode method format version source ref arn
    policy prefix suffix field fields column header helper store scope scopes cmd command status time at py
    pyc yaml yml txt cfg ini toml go java cc cpp h js sh csv user username email project stdin prompt hint
    authentication reset check mount volume namespace
""")
_SERVICES = word_set("""
    api access private secret account auth oauth license fernet signing encryption decryption wandb openai
    anthropic storage service session master client subscription app application admin ssh deploy consumer
    hf hub huggingface face github gh gitlab git slack bot discord telegram comet neptune mlflow kaggle aws
    azure gcp google databricks vault jwt bearer refresh security sas csrf xsrf personal npm pypi
    hmac aes tls ssl sse login webhook
""")
# Language models have many tokens that are not secrets, and data has many keys.
_MODEL_TOKENS = word_set("""
    bos sos eos eot eod eop eol pad padding unk unknown sep separator cls mask masked blank special per next
    first last start end stop max min num n unexpected image img audio video vision class initializer
    placeholder think decoder prefix suffix middle fim predicted generated sampled current target input
    output oov delimiter boundary ms sec s loss flops word bpe register drop page continuation pagination
""")
_PLAIN_KEYS = word_set("""
    cache sort primary foreign unique partition public pub gpg object s file path label labels text input
    output target image metric monitor loss column data dataset feature index group hash lookup routing row
    idempotency missing unexpected duplicate state dict rng prng random prompt query cond stage mask split
    config task run model layer host shard store checkpoint artifact xcom parameter tag
""")
_ACCOUNTS = word_set("db database mysql pg postgres smtp mail user admin root redis proxy ftp ssh login")
_PLAIN_PASSES = word_set("forward backward first second single two multi one compiler optimization graph")
_PAIRS = {("connection", "string"), ("conn", "string"), ("conn", "str"), ("webhook", "url")}
_PAIRS |= {("amz", "signature"), ("goog", "signature"), ("set", "cookie")}


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[-200:])]


def is_secret_name(name: str) -> bool:
    """Whether a value under this name is usually a secret."""
    return sensitivity_of(name) >= Sensitivity.LIKELY


def describes_a_secret(name: str) -> bool:
    """Whether a key inside a group of credentials holds something else, as ``region`` does."""
    last = words_of(name)[-1:]
    return bool(last) and last[0] in _DESCRIPTIONS - {"user", "username"} and not is_secret_name(name)


def sensitivity_of_key(name: str) -> Sensitivity:
    """Rate a key of structured data, which may be a flattened path such as ``secrets/db``."""
    level = sensitivity_of(name)
    in_group = level < Sensitivity.SECRET and _GROUP.search(name[-200:]) and not describes_a_secret(name)
    return Sensitivity.SECRET if in_group else level


@functools.lru_cache(maxsize=8192)
def sensitivity_of(name: str) -> Sensitivity:
    words = words_of(name)
    if tuple(words[-2:]) in _PAIRS:
        return Sensitivity.SECRET
    if words[-3:] == ["image", "pull", "secrets"]:  # Kubernetes lists only their names
        return Sensitivity.PLAIN
    if not words or (words[-1] in _DESCRIPTIONS and words[-3:] != ["access", "key", "id"]):
        return Sensitivity.PLAIN
    if words[-1] == "id" or (len(words) > 1 and words[-1] in _FORMS):
        words.pop()
    level = _sensitivity_of_ending(name, *(["", *words])[-2:])
    if level:
        return level
    # As in PASSWORD_PROD and api_key_openai. What follows may as well describe the secret.
    inner = (_sensitivity_of_ending("", before, word) for before, word in zip(["", *words], words[:-1]))
    if any(each >= Sensitivity.SECRET for each in inner):
        return Sensitivity.LIKELY
    return (
        Sensitivity.POSSIBLE if words[0] in ("token", "key") and words[-1] in _SERVICES else Sensitivity.PLAIN
    )


def _sensitivity_of_ending(name: str, before: str, last: str) -> Sensitivity:
    if _PASSWORD.fullmatch(last):
        return Sensitivity.PASSWORD
    if _SECRET.fullmatch(last):
        return Sensitivity.SECRET
    if last.endswith("token"):
        before = last[: -len("token")] or before
        if before in _MODEL_TOKENS:
            return Sensitivity.PLAIN
        is_certain = before in _SERVICES or name in ("TOKEN", "--token")
        return Sensitivity.SECRET if is_certain else Sensitivity.TOKEN
    if last in ("key", "keys", "tokens") and before in _SERVICES:
        return Sensitivity.SECRET
    if last == "key" and before not in _PLAIN_KEYS:
        return Sensitivity.LIKELY if name.isupper() and before else Sensitivity.POSSIBLE
    if last in ("pwd", "pass", "pw") and before not in _PLAIN_PASSES:
        if before in _ACCOUNTS:
            return Sensitivity.PASSWORD
        if last == "pwd" and not before:  # or the working directory
            return Sensitivity.SECRET
        return Sensitivity.POSSIBLE if name == "PASS" else Sensitivity.LIKELY
    if last in ("auth", "cookie", "cookies", "pat", "jwt", "bearer", "sessionid"):
        return Sensitivity.LIKELY
    return (
        Sensitivity.POSSIBLE if last in ("sig", "signature", "tokens") and not before else Sensitivity.PLAIN
    )
