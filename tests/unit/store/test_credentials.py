"""A secret's folder, as Kubernetes mounts it and as people make it by hand."""

import json

import pytest

from mldiag.model.errors import SettingError
from mldiag.store.backends import credentials, kubeflow

S3 = {"key": "k", "secret": "s"}


@pytest.fixture
def secret(tmp_path, monkeypatch):
    monkeypatch.setenv("MLDIAG_STORE_CREDENTIALS", str(tmp_path / "secret"))

    def make(entries):
        (tmp_path / "secret/..data").mkdir(parents=True)
        for name, data in entries.items():
            (tmp_path / "secret/..data" / name).write_bytes(data)
            (tmp_path / "secret" / name).symlink_to(f"..data/{name}")

    return make


@pytest.mark.parametrize(
    ("entries", "store", "options"),
    [
        ({"AWS_ACCESS_KEY_ID": b"k\n", "AWS_SECRET_ACCESS_KEY": b"\xef\xbb\xbfs\r\n"}, "s3://b", S3),
        ({"accesskey": "k\r\n".encode("utf-16"), "secretkey": b"s"}, "minio://b", S3),
        (
            {"access-key": b"k", "secret_key": b"s", "endpoint": b"h:9"},
            "s3://b",
            {**S3, "endpoint_url": "https://h:9"},
        ),
        ({"accesskey": b"k", "secretkey": b"s"}, "gs://b", {}),
        (
            {"user-gcp-sa.json": b'\xef\xbb\xbf{"type": "service_account"}'},
            "gcs://b",
            {"token": {"type": "service_account"}},
        ),
        ({"options.json": json.dumps(S3).encode()}, "oss://b", S3),
    ],
)
def test_the_usual_spellings_are_read(secret, entries, store, options):
    secret(entries)
    assert credentials.options_for(store) == options


@pytest.mark.parametrize(
    ("entries", "store", "says"),
    [
        (None, "s3://b", "No such file"),
        ({}, "s3://b", "holds no credentials"),
        ({"secretkey": b"hunter22"}, "s3://b", "needs both"),
        ({"key.json": b'{"private_key": "hunter22'}, "gs://b", "not a JSON object"),
        ({"a.json": b"{}", "b.json": b"{}"}, "gs://b", "Keep one"),
        ({"model.bin": bytes(2**20 + 1)}, "s3://b", "more than a secret can"),
    ],
)
def test_a_wrong_secret_is_named_and_not_shown(secret, entries, store, says):
    if entries is not None:
        secret(entries)
    with pytest.raises(SettingError, match=says) as caught:
        credentials.options_for(store)
    assert "hunter22" not in str(caught.value)


def test_minio_never_falls_back_on_amazon(monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(SettingError, match="AWS_ENDPOINT_URL"):
        kubeflow.with_endpoint(S3)


def test_seaweedfs_is_reached_on_s3s_port_and_not_its_first(monkeypatch):
    monkeypatch.setenv("SEAWEEDFS_SERVICE_HOST", "::1")
    monkeypatch.setenv("SEAWEEDFS_SERVICE_PORT", "8111")
    assert kubeflow.endpoint() == "http://[::1]:9000"
