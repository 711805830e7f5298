"""Secrets are masked in every notation that programs print, and ordinary output stays as it is."""

import argparse
import io
import json
import pprint
import random
import sys
from pathlib import Path

import pytest
import yaml
from rich.console import Console
from rich.table import Table
from rich.tree import Tree

from mldiag.model.jsontext import plain_config
from mldiag.model.secrets import Masker

SECRET = "Made7upPw"
CONFIG = {
    "lr": 0.1,
    "db": {"host": "h", "password": SECRET, "ports": [1, 2]},
    "secrets": {"a": [SECRET, {"b": SECRET}]},
    "api_keys": [SECRET, SECRET],
    "passphrase": "some words " * 12 + SECRET,
    "private_key": f"{SECRET}\n{SECRET}",
    "zone": "stays",
}


def drawn(thing):
    console = Console(file=io.StringIO(), width=60)
    console.print(thing)
    return console.file.getvalue()


def table(heading, *rows):
    made = Table(*heading)
    for row in rows:
        made.add_row(*row)
    return drawn(made)


def tree():
    root = Tree("CONFIG")
    root.add("credentials").add(f"a: {SECRET}\nb: {SECRET}")
    root.add("model").add("zone: stays")
    return drawn(root)


PRINTED = {
    "json": json.dumps(CONFIG),
    "indented json": json.dumps(CONFIG, indent=2),
    "json in json": json.dumps({"message": json.dumps(CONFIG, indent=1)}),
    "yaml": yaml.dump(CONFIG),
    "yaml in a string": repr(yaml.dump({"secrets": CONFIG["secrets"], "zone": "stays"})),
    "pprint": pprint.pformat(CONFIG, width=50),
    "namespace": str(argparse.Namespace(**CONFIG)),
    "rich rows": table(("name", "value"), ("hf_token", SECRET), ("zone", "stays")),
    "rich columns": table(("user", "api_key", "zone"), ("bob", SECRET, "stays")),
    "rich tree": tree(),
    "csv": f"user,password,zone\nbob,{SECRET},stays",
    "toml": f'[secrets]\ndb = "{SECRET}"\n[model]\nzone = "stays"',
    "xml": f"<credentials>\n  <db>{SECRET}</db>\n</credentials>\n<zone>stays</zone>",
    "pod": f"env:\n  - name: DB_PASSWORD\n    value: {SECRET}\n  - name: ZONE\n    value: stays",
    "block": f"token: |\n  {SECRET}\n  {SECRET}\nzone: stays",
    "shell": f"train.py \\\n  --hub_token \\\n  {SECRET}\nstays",
    "key": f"-----BEGIN PRIVATE KEY-----\n{SECRET * 7}\nstays here\n{SECRET}==\n-----END PRIVATE KEY-----",
}


@pytest.mark.parametrize("prefix", ["", "[rank3]: ", "2026-01-02 10:00:{:02},123 - INFO - "])
@pytest.mark.parametrize("form", PRINTED)
def test_structures_are_masked_whole_or_line_by_line_behind_any_prefix(form, prefix):
    lines = [prefix.format(at) + line + "\n" for at, line in enumerate(PRINTED[form].splitlines())]
    masked, stream = Masker().text("".join(lines)), Masker().stream()
    assert SECRET not in masked and "some words" not in masked
    assert "stays" in masked
    assert masked.count("\n") == len(lines)
    assert "".join(map(stream.text, lines)) == masked
    assert Masker().text(masked) == masked


@pytest.mark.parametrize(
    "template",
    [
        "  comet_api_key ........................ @",
        "| db_password | @ |",
        "wandb_key      @",
        "password: @",
        "[('passwd', '@'), ('user', 'bob')]",
        "[{'name': 'WANDB_API_KEY', 'value': '@'}]",
        "{'key': '@'}",
        "Server=x;Uid=bob;Pwd=@;User Id=bob",
        "Secret Access Key: @",
        "Cookie: @",
        "{'Authorization': 'Basic @'}",
        "+ curl -sS -u bob:@ https://example.invalid",
        "Command '['curl', '--user', 'bob:@']' returned non-zero exit status 22.",
        "+ wandb login @",
        "+ wandb login --relogin --host https://example.invalid @",
        "+ docker login -u ci -p @ registry",
        "+ mysql -u root -p@ train",
        "+ echo @ | docker login --password-stdin",
        '    os.environ["OPENAI_API_KEY"] = "@"',
        "Logged in with token @",
        "machine example.invalid login bob password @",
        "<password>@</password>",
        "next=%3Faccess_token%3D@%26a%3D1",
        "credentials/user: @",
        "+ twine upload -u __token__ -p @ dist/*",
        "+ mc alias set minio http://minio:9000 minioadmin @",
        "Command '['mc', 'alias', 'set', 's3', 'https://example.invalid', 'bob', '@']' failed",
        "<tr><td>password</td><td>@</td></tr>",
        '<tr><th>api_key</th> <td align="left">@</td><td>stays</td></tr>',
        "    password = codecs.decode('@')",
    ],
)
def test_only_the_secret_of_a_line_is_masked(template):
    assert Masker().text(template.replace("@", SECRET)) == template.replace("@", "***")


@pytest.mark.parametrize(
    "value", ["hunter", "123456", "correct horse battery", "a(b)c!", "my.dog(7)!", "[x]y{z", "ab'cd"]
)
def test_a_password_need_not_look_like_one(value):
    assert Masker().text(f"password: {value}") == "password: ***"


@pytest.mark.parametrize(
    "line",
    [
        "next token: hello",
        "token=hello pos=NOUN",
        "{'token': 2054, 'token_str': 'what'} tokens: ['▁He', 'llo']",
        "audio_token='<|audio|>' think_token=think LR_DECAY_TOKEN=157286400000",
        "botocore.exceptions.NoCredentialsError: Unable to locate credentials",
        "jwt.InvalidToken: Signature expired",
        "INFO:botocore.credentials:Found credentials in environment variables.",
        "Could not load credentials: file not found",
        "/etc/passwd: No such file or directory",
        "FATAL: password authentication failed for user x",
        "error: --password requires --user",
        "usage: train.py [--hub_token HUB_TOKEN]",
        "LABEL_KEY=accuracy BEST_KEY=val/top1_acc key=layer1.0.conv1.weight",
        "PASS: test_forward",
        "secret_acc=0.98 loss_secret=0.5",
        "hub_token=<HUB_TOKEN>, api_key: ${API_KEY}",
        "GOOGLE_APPLICATION_CREDENTIALS=/var/run/key.json PWD=/tmp/tmpAb1cD2e3",
        "    login(token=hf_token, password=args.password)",
        "    secret = client.get_secret_value(SecretId=name)",
        "spark://CoarseGrainedScheduler@10.0.0.1:4040",
        "wandb: Use `wandb login --relogin` to force relogin",
        "    token = tokenizer.decode(ids[0])",
        "    token = torch.argmax(logits[:, -1], dim=-1)",
        "    def login(self, password: str, token: Optional[str] = None):",
        "HF_TOKEN:  <set to the key 'token' in secret 'hf'>  Optional: false",
        "imagePullSecrets: regcred",
        "docker run -v /data:/data:ro trainer@sha256:abc; scp host:/runs/top:best@5.pt .",
        "Loading credentials: done",
        "<tr><td>password</td><td>user</td></tr>",
    ],
)
def test_ordinary_words_names_and_errors_stay(line):
    assert Masker().text(line) == line


@pytest.mark.parametrize("opening", ["secrets: [", "password: 'cut off", "credentials:", 'password: {"a": ('])
@pytest.mark.parametrize("prefix", ["", "[rank0]: "])
def test_a_value_that_never_ends_does_not_hide_the_log(opening, prefix):
    after = f"{prefix}step 1 loss 0.5\n{prefix}ValueError: bad shape\n"
    assert Masker().text(f"{prefix}{opening}\n{after}").endswith(after)


def test_default_passwords_and_names_are_masked_only_where_they_are_passwords():
    masker, url = Masker(), "postgresql://airflow:airflow@postgres/airflow"
    variables = {"CONN": url, "OTHER": "mysql://ml_team:ml_team@db/x", "LABEL_KEY": "accuracy"}
    masker.learn_environment({**variables, "PWD": "/tmp/Ab1cD2e3f4", "DB_PASSWORD": "swordfish"})
    masker.add(["postgres", "ml_team", "admin"])  # as Airflow's masker has them
    line = "/opt/airflow/dags airflow-train accuracy postgres admin ml_team /tmp/Ab1cD2e3f4 /data/swordfish/a"
    assert masker.text(line) == line
    assert masker.text(f"{url} with swordfish.") == "postgresql://airflow:***@postgres/airflow with ***."


def test_values_are_learned_from_inside_other_values():
    masker = Masker()
    masker.learn_environment({"CONN": '{"login": "bob", "password": "in-json"}', "U": "x://a:in%2Furl1@b"})
    masker.learn_command(["wandb", "login", "in-a-command"])
    masker.learn_config({"credentials": {"region": "us-east-1", "id_and_pw": ["in-a-list"]}})
    assert masker.text("in-json in/url1 in-a-command in-a-list us-east-1") == "*** *** *** *** us-east-1"


def test_a_known_value_is_masked_where_it_is_printed_as_bytes():
    masker = Masker()
    masker.learn_environment({"DB_PASSWORD": "Mäde7upPw"})
    assert masker.text(f"sent {'Mäde7upPw'.encode()!r}") == "sent b'***'"


def test_secrets_are_learned_from_a_configs_bytes_and_paths():
    masker, url = Masker(), Path(f"s3://bob:{SECRET}@bucket/data")
    config = plain_config({"signing_secret": b"in-some-bytes", "data": url})
    assert masker.data(config) == {"signing_secret": "***", "data": "s3:/bob:***@bucket/data"}
    masker.learn_config(config)
    assert masker.text(f"in-some-bytes {SECRET}") == "*** ***"


def test_a_token_is_masked_in_a_url_that_has_been_through_pathlib():
    url = Path("https://x7Kq2mZp9LwR4tYb8NcV3dFg@git.test/repo")
    assert Masker().text(f"cloning {url}") == "cloning https:/***@git.test/repo"


def test_in_structured_data_the_key_decides_at_any_depth():
    plain = {"label_key": "accuracy", "eos_token": "end", "max_tokens": 5, "columns": ["password", "email"]}
    config = {
        "a": [{"b": {"token": "hello", "secrets/db": "x", "api_keys": ["x"]}}],
        "env": [{"name": "DB_PASSWORD", "value": "x"}, {"name": "LR", "value": "x"}],
        "pairs": [["password", 5]],
        "command": ["curl", "-u", "bob:a b"],
    }
    assert Masker().data({**plain, **config}) == {
        **plain,
        "a": [{"b": {"token": "***", "secrets/db": "***", "api_keys": "***"}}],
        "env": [{"name": "DB_PASSWORD", "value": "***"}, {"name": "LR", "value": "x"}],
        "pairs": [["password", "***"]],
        "command": ["curl", "-u", "bob:***"],
    }


PIECES = [
    *("password", "secrets", "token", "key", "name", "value", "--token", "curl", "-u", "x", SECRET, "é", "İ"),
    *("\n", "\n", "\n  ", "\\n", " ", "  ", ": ", "=", ",", "|", "- ", '"', "'", '"""', "\\", *"[]{}()<>/"),
    *("-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----"),
]


def test_any_text_is_masked_alike_whole_and_in_pieces_and_keeps_its_lines():
    chance = random.Random(14)
    for _ in range(3000):
        text = "".join(chance.choices(PIECES, k=chance.randrange(30))) + "\n"
        masked, stream = Masker().text(text), Masker().stream()
        assert masked.count("\n") == text.count("\n"), text
        assert "".join(map(stream.text, text.splitlines(keepends=True))) == masked, text


@pytest.mark.parametrize(
    "unit", ["password=", "password: [", "key=(", "auth=[", "secrets:\n ", "password='", "a,password\n"]
)
def test_the_work_on_hostile_text_grows_with_its_length(unit):
    def calls(count):
        made = []
        sys.setprofile(lambda *_: made.append(None))
        try:
            Masker().text(unit * count)
        finally:
            sys.setprofile(None)
        return len(made)

    calls(100)  # compiles the patterns
    assert calls(800) < 2.5 * calls(400)
