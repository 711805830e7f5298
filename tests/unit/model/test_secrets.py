import pytest

from mldiag.model.secrets import Masker

SECRET = "s3cr3tValue99"


@pytest.mark.parametrize(
    "template",
    [
        "password={}",
        "DB_PASSWORD: {} next",
        "export HF_TOKEN='{}'",
        '{{"api_key": "{}", "lr": 1}}',
        '{{\\"clientSecret\\": \\"{}\\"}}',
        "train.py --api-key {} --lr 1",
        "['--token', '{}']",
        "Namespace(wandb_api_key='{}', lr=1)",
        "Authorization: Bearer {}",
        "postgresql://me:{}@db/x",
        "https://blob/x?sv=1&sig={}&a=b",
        "https://bucket/x?X-Amz-Signature={}",
        "aws_secret_access_key = {}",
        "password=b'{}'",
        "'api_key': ['{}']",
        "AZURE_STORAGE_KEY={} MY_PASS={}",
        "\u0130\u0130 token={}",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_secret_is_masked_by_the_name_beside_it(template):
    masked = Masker().text(template.format(SECRET, SECRET))
    assert SECRET not in masked
    assert masked.replace("\n", "") == template.format("***", "***").replace("\n", "")


@pytest.mark.parametrize("token", ["hf_" + "a" * 34, "ghp_" + "B" * 36, "AKIA" + "C" * 16, "sk-" + "d" * 40])
def test_a_well_known_token_is_masked_by_its_shape(token):
    assert Masker().text(f"using {token}.") == "using ***."


@pytest.mark.parametrize(
    "line",
    [
        "max_tokens=512 tokenizer=bert-base eos_token='</s>' pad_token_id=0",
        "ms/token: 12.5, tokens_per_second=1000",
        "KeyError: 'missing' key=value",
        "password_file=/run/secrets/db token=None",
        "task-0123456789012345678901234 https://host:8080/a@b",
        "forward pass: 10 ms",
        "loss_token=2.31 flops/token: 1200000000 my_token=<s> secret_len=32",
        "docker://ubuntu:22.04@sha256:abcd",
    ],
)
def test_ordinary_training_output_is_left_alone(line):
    assert Masker().text(line) == line


def test_values_are_learned_from_where_they_are_named():
    masker = Masker()
    masker.learn_environment(
        {"MY_TOKEN": "from/env+1", "TOKENIZERS_PARALLELISM": "enabled", "PWD": "/some/where"}
    )
    masker.learn_command(["x", "--password", "from-flag", "bash -c 'API_KEY=from-shell y'"])
    masker.learn_config({"db": {"credentials": {"user": "from-config"}}})
    line = "from/env+1 from%2Fenv%2B1 from-flag from-shell from-config enabled /some/where"
    assert masker.text(line) == "*** *** *** *** *** enabled /some/where"


def test_a_secret_is_masked_whole_whatever_characters_it_holds():
    masker = Masker()
    masker.learn_environment({"AWS_SECRET_ACCESS_KEY": "/starts/with+slash"})
    assert (
        masker.text('/starts/with+slash {"password": "a\\"b"} password=a&b')
        == '*** {"password": "***"} password=***'
    )
    assert masker.text("postgres://me:a/b@host/db") == "postgres://me:***@host/db"
    assert masker.command(["db.password=a&b c", "TOKEN=abc python x"]) == [
        "db.password=***",
        "TOKEN=*** python x",
    ]


def test_arguments_and_config_are_masked_whole():
    masker = Masker()
    assert masker.command(["--token", "a b", "--secret=c d", "--lr", "1"]) == [
        *("--token", "***", "--secret=***", "--lr", "1")
    ]
    config = {"password": 123, "use_auth_token": True, "nested": [{"apiKey": "x"}], "drop_token": 0.1}
    assert masker.data(config) == {**config, "password": "***", "nested": [{"apiKey": "***"}]}
