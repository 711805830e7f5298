"""The real servers, each on a loopback port of its own, with dummy credentials."""

import contextlib
import http.client
import http.server
import os
import pwd
import signal
import tempfile
import threading
import uuid

import psycopg
import s3fs

from mldiag.viewers.ports import free_port
from tests.support.servers import serve
from tests.support.user import ROOT, wait_for

PROGRAMS = (ROOT / ".venv-servers/bin").resolve()
TRAINING_PYTHON = ROOT / ".venv/bin/python"  # it has JAX, and these tests' own environment has not
KEY, SECRET = "tests-own-key", "s3cr3t-of-the-store"


class Minio:
    def __init__(self, user):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(user.folder)}
        env = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, **quiet}
        address = f"--address=127.0.0.1:{self.port}"
        serve(user, "minio", PROGRAMS / "minio", "server", address, "minio", port=self.port, env=env)
        self.options = {"key": KEY, "secret": SECRET, "endpoint_url": self.url}
        self.variables = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": self.url,
        }
        self.system = s3fs.S3FileSystem(**self.options, use_listings_cache=False)

    def bucket(self):
        name = f"b{uuid.uuid4().hex}"
        self.system.mkdir(name)
        return name

    def contents(self, bucket):
        from mldiag.store.formats.chunk import StoredChunk

        files = self.system.cat(self.system.find(bucket))
        chunks = [StoredChunk(data) for path, data in files.items() if path.endswith(".chunk")]
        return b"\n".join(
            [*files.values(), *(entry.text.encode() for each in chunks for entry in each.log())]
        )


class Postgres:
    def __init__(self, user, undo):
        self.port = free_port()
        # It refuses to run as root, and another user cannot enter pytest's folders.
        folder = undo.enter_context(tempfile.TemporaryDirectory(prefix="mldiag-postgres-", dir="/tmp"))
        who = {"cwd": folder}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            who |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        user.call(
            [PROGRAMS / "initdb", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-sync", "data"], **who
        )
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-F", "-N", "200"]
        process = serve(user, "postgres", PROGRAMS / "postgres", *flags, port=self.port, **who)
        undo.callback(process.wait)
        undo.callback(process.send_signal, signal.SIGQUIT)

    def database(self):
        def connect():
            with contextlib.suppress(psycopg.OperationalError):  # it listens before it is ready
                return psycopg.connect(f"{root}/postgres", autocommit=True)

        name, root = f"d{uuid.uuid4().hex}", f"postgresql://tests@127.0.0.1:{self.port}"
        with wait_for(connect, what="PostgreSQL") as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{root}/{name}"


def start_redis(user):
    port = free_port()
    serve(
        user,
        "redis",
        PROGRAMS / "redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        port,
        "--save",
        "",
        port=port,
    )
    return f"redis://127.0.0.1:{port}/0"


@contextlib.contextmanager
def refusing_proxy(port, refusal):
    """Refuses a request to MinIO when ``refusal(headers)`` returns an S3 status, code and message."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refused := refusal(self.headers):
                status, headers = refused[0], []
                text = "<Error><Code>{}</Code><Message>{}</Message></Error>".format(*refused[1:]).encode()
            else:
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as minio:
                    minio.request(self.command, self.path, body, dict(self.headers))
                    answer = minio.getresponse()
                    status, headers, text = answer.status, answer.getheaders(), answer.read()
            with contextlib.suppress(ConnectionError):
                self.send_response_only(status)
                for name, value in {"Content-Length": len(text), **dict(headers)}.items():
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else text)

        do_PUT = do_POST = do_HEAD = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
