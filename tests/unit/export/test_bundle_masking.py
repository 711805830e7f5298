"""A bundle masks what an earlier version stored in the clear."""

import io
import zipfile

from tests.support.stored import Writer, console_client


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_a_secret_that_was_stored_unmasked_is_masked_wherever_it_appears(user):
    secret = "planted0config0value"
    Writer(user.store, "r", config={"password": secret}).print(f"using {secret}\n").end(
        "failed", 1, f"Oops: {secret}"
    )
    with console_client() as client:
        files = unzipped(client.get("/api/v1/runs/r/bundle").content)
    assert b"using ***" in files["logs/attempt-1/h0.log"]
    assert [name for name, data in files.items() if secret.encode() in data] == []
