"""The store's own tests again, on MinIO and on a stand-in for GCS."""

import uuid

import pytest

from mldiag.store.backends.files import Files
from tests.integration.store.test_reading import *  # noqa: F403


@pytest.fixture(params=["s3", "gs"])
def user(user, request, minio, monkeypatch):
    if request.param == "s3":
        user.store = f"s3://{minio.bucket()}/runs of ü"
        user.env |= minio.variables
    else:
        gcs = request.getfixturevalue("google")
        user.store = f"gs://{gcs.bucket}/{uuid.uuid4().hex}"
        user.env |= gcs.variables
        for name, value in gcs.variables.items():
            monkeypatch.setenv(name, value)
    user.env["MLDIAG_STORE"] = user.store
    return user


@pytest.mark.parametrize("data", [b"\r", b"a\r", b"a\r\n", b"a\n", b"\n\ra", b""])
def test_a_file_keeps_the_bytes_that_look_like_line_ends(user, data):
    files, source = Files(user.store), user.folder / "source"
    source.write_bytes(data)
    files.write("written", data)
    files.upload(source, "uploaded")
    assert (files.read("written"), files.read("uploaded")) == (data, data)
