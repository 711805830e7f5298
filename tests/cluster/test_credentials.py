"""Each source of credentials, and stores that throttle or stop accepting them."""

import json
import re
import sys
import threading
import time

import botocore.session
import pytest

from tests.cluster.servers import KEY, SECRET, refusing_proxy
from tests.support.user import wait_for, warnings_in

LOOP = """
    for step in mldiag.steps(range(10_000)):
        metrics.record("loss", step)
        if os.path.exists("stop"):
            break
        time.sleep(0.02)
    print(step, [name for name in os.environ if "SECRET" in name or "LENT" in name])
"""
SLOW_DOWN = (503, "SlowDown", "Please reduce your request rate.")
EXPIRED = (400, "ExpiredToken", "The provided token has expired.")


@pytest.fixture
def user(user, minio):
    user.bucket = minio.bucket()
    user.store = user.env["MLDIAG_STORE"] = f"s3://{user.bucket}/runs"
    user.env |= {"MLDIAG_SHIP_INTERVAL": "0.5", "HOME": str(user.folder), "AIRFLOW_HOME": str(user.folder)}
    return user


@pytest.fixture(scope="module")
def temporary(minio):
    """Gets temporary keys from MinIO's own token service."""
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
    tokens = botocore.session.Session().create_client("sts", endpoint_url=minio.url, **keys)
    given = tokens.assume_role(RoleArn="arn:aws:iam::000000000000:role/any", RoleSessionName="tests")[
        "Credentials"
    ]
    names = {"aws_access_key_id": "AccessKeyId", "aws_secret_access_key": "SecretAccessKey"}
    return {name: given[field] for name, field in {**names, "aws_session_token": "SessionToken"}.items()}


def mount(user, entries):
    folder = user.folder / "secret"
    folder.mkdir(exist_ok=True)
    for name, text in entries.items():
        (folder / name).write_text(f"{text}\n")
    user.env["MLDIAG_STORE_CREDENTIALS"] = str(folder)


def write_profile(user, entries):
    (user.folder / ".aws").mkdir(exist_ok=True)
    (user.folder / ".aws/credentials").write_text("\n".join(["[default]", *map("=".join, entries.items())]))


def assert_whole(user, job):
    stdout, stderr = job.communicate(timeout=120)
    last, leaked = stdout.split(maxsplit=1)
    run = user.latest()
    assert (job.returncode, leaked, run.state) == (0, "[]\n", "succeeded")
    assert run.series("loss").values == list(range(int(last) + 1))
    return warnings_in(stderr)


@pytest.mark.parametrize("source", ["mounted secret", "the driver's file"])
def test_keys_that_expire_and_are_renewed_only_after_the_job_lose_nothing(user, minio, temporary, source):
    give, expired, refused = mount if source == "mounted secret" else write_profile, threading.Event(), []

    def refusal(headers):
        if expired.is_set() and temporary["aws_access_key_id"] in headers["Authorization"]:
            refused.append(1)
            return EXPIRED
        return None

    with refusing_proxy(minio.port, refusal) as url:
        give(user, temporary)
        job = user.start(user.wrapped(user.script(LOOP)), env={"AWS_ENDPOINT_URL": url})
        wait_for(lambda: [run for run in user.runs() if run.step], what="the first steps")
        expired.set()
        wait_for(lambda: len(refused) > 5, what="refusals")
        (user.folder / "stop").touch()
        time.sleep(4)
        give(user, {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "aws_session_token": ""})
        (warning,) = assert_whole(user, job)
    assert "token has expired" in warning
    stored = minio.contents(user.bucket) + user.stored_bytes(user.folder / "xdg")
    assert not [key for key in (SECRET, *temporary.values()) if key.encode() in stored]


def test_a_store_that_throttles_from_start_to_end_loses_nothing(user, minio):
    calm, refused = threading.Event(), []
    with refusing_proxy(
        minio.port, lambda _: None if calm.is_set() else refused.append(1) or SLOW_DOWN
    ) as url:
        mount(user, {"accesskey": KEY, "secretkey": SECRET, "endpoint": url})
        job = user.start(user.wrapped(user.script(LOOP)), env={"AWS_MAX_ATTEMPTS": "1"})
        wait_for(lambda: len(refused) > 5, what="refusals")
        (user.folder / "stop").touch()
        time.sleep(8)
        assert (job.poll(), user.runs()) == (None, [])
        calm.set()
        assert_whole(user, job)


def test_what_outlasts_the_wait_is_synced_with_an_airflow_connection_that_assumes_a_role(user, minio):
    seen = []
    mount(user, {"accesskey": KEY, "secretkey": "a wrong one", "endpoint": minio.url})
    done = user.run(user.script("metrics.record('loss', 7)"))
    assert "`mldiag sync` delivers" in warnings_in(done.stderr)[0]
    with refusing_proxy(minio.port, lambda headers: seen.append(headers["Authorization"])) as url:
        extra = {
            "endpoint_url": url,
            "role_arn": "arn:aws:iam::000000000000:role/any",
            "region_name": "us-east-1",
        }
        connection = json.dumps({"conn_type": "aws", "login": KEY, "password": SECRET, "extra": extra})
        variables = {"AIRFLOW__MLDIAG__STORE_CONN_ID": "runs", "AIRFLOW_CONN_RUNS": connection}
        user.call([sys.executable, "-m", "airflow_provider_mldiag", "sync"], env=variables)
    assert user.latest().series("loss").values == [7]
    signers = {match.groups() for text in seen if (match := re.search(r"=([^/]+)/.*/(s3|sts)/", text))}
    assert sorted((service, key == KEY) for key, service in signers) == [("s3", False), ("sts", True)]


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "a wrong one"}, "MLDIAG_STORE_CREDENTIALS"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "Give this machine an identity"),
        ({"MLDIAG_STORE": "s3://no-such-bucket/runs"}, "Create the bucket"),
        ({}, None),
    ],
)
def test_doctor_names_the_fix_for_a_bucket_and_leaves_nothing_there(user, minio, changes, fix):
    found = user.json("doctor", env=minio.variables | changes, check=False)
    (store,) = [each for each in found if each["check"] == "store"]
    assert store["state"] == ("failed" if fix else "ok")
    assert fix in store["fix"] if fix else minio.system.find(user.bucket) == []


def test_reading_a_file_or_missing_it_takes_one_request(user, minio):
    minio.system.pipe_file(f"{user.bucket}/runs/there", b"1")
    script, seen = (
        """
        import contextlib
        from mldiag.store.backends.files import Files
        files = Files(os.environ["MLDIAG_STORE"])
        with contextlib.suppress(FileNotFoundError):
            print(files.read("there"))
            files.read("missing")
    """,
        [],
    )
    with refusing_proxy(minio.port, seen.append) as url:
        mount(user, {"accesskey": KEY, "secretkey": SECRET, "endpoint": url})
        assert (user.call(user.script(script)).stdout, len(seen)) == ("b'1'\n", 2)
