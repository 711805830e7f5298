"""Starts ``mldiag serve`` as a user does, and makes the runs and surroundings that it is tested with."""

import contextlib
import http.client
import http.server
import re
import sys
import threading
import uuid

import fsspec
import httpx
import psutil
from fsspec.implementations.local import LocalFileSystem

from tests.support.servers import serve
from tests.support.user import MLDIAG, wait_for


def start_console(user, *flags, port=0, env=()):
    """Returns its URL, without a closing slash. It ends with ``user``."""
    return start_console_process(user, *flags, port=port, env=env)[0]


def start_console_process(user, *flags, port=0, env=()):
    """Returns its URL and its process. What it prints is in the file ``process.log``."""
    env = {"MLDIAG_VIEWER_IDLE": "3min", **dict(env)}  # its instances outlive it
    name = f"console-{uuid.uuid4().hex[:8]}"
    process = serve(user, name, MLDIAG, "serve", "--port", port, *flags, env=env)
    process.log = user.folder / f"{name}.log"

    def address():
        assert process.poll() is None, f"the console ended:\n{process.log.read_text()}"
        return re.search(r"console is at (http://127\.0\.0\.1:\d+)/", process.log.read_text())

    # It listens before it says so.
    return wait_for(address, what="the console")[1], process


def get(url, **options):
    """Follows redirects, and asks again while the console responds with 503."""

    def answer():
        found = httpx.get(url, **{"follow_redirects": True, "timeout": 60, "trust_env": False, **options})
        return None if found.status_code == 503 else found

    return wait_for(answer, seconds=150, what=url)


def open_viewer(link, **options):
    """The address that a link leads to, which must be a viewer's."""
    answer = get(link, **options)
    assert answer.status_code == 200 and "/viewers/" in answer.url.path, answer.text
    return answer.url


def curve(viewer, name="loss", get=get):
    """What the TensorBoard at this address serves, as ``{its name for the attempt: {step: value}}``."""
    base = f"{str(viewer).partition('?')[0].rstrip('/')}/data/plugin/scalars"
    runs = [run for run, names in get(f"{base}/tags").json().items() if name in names]
    points = {run: get(f"{base}/scalars", params={"run": run, "tag": name}).json() for run in runs}
    return {run: {step: value for _, step, value in rows} for run, rows in points.items()}


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


_TRY = """
import sys
from mldiag.job import Job
from mldiag.agent.process.supervise import exit_like, supervise
from mldiag.model.identity import Task
from mldiag.settings import load_settings

number, attempt, *command = sys.argv[1:]
task = Task("airflow", "default", "vision", "nightly", "train")
given = {"command": tuple(command), "task": task, "try_number": int(number)}
job = Job(load_settings(), task.run_name, "task", attempt, **given)
exit_like(supervise(job).returncode)
"""


def run_try(user, number, attempt, command, **options):
    """Runs a try of the run "task", as an orchestrator's adapter does."""
    return user.call([sys.executable, "-c", _TRY, number, attempt, *command], **options)


@contextlib.contextmanager
def reverse_proxy(port, prefix, strip):
    """Serves the console on ``port`` under ``prefix`` only. Yields its own address, with the prefix."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            path = self.path.removeprefix(prefix) if strip else self.path
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            # The stripping kind names the console as the host, as nginx does by default.
            headers = {name: value for name, value in self.headers.items() if not (strip and name == "Host")}
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as console:
                console.request(self.command, path, body, headers)
                answer = console.getresponse()
                with contextlib.suppress(ConnectionError):
                    self.send_response_only(answer.status)
                    for name, value in answer.getheaders():
                        if name.lower() != "transfer-encoding":
                            self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(answer.read())
            return None

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()


class Bucket:
    """A folder, served to this process as an object store at ``uri``. It notes each request."""

    def __init__(self, folder):
        self.uri, self.requests = f"bucket://{folder}", []
        self.before_request = lambda path: None
        bucket, disk = self, LocalFileSystem()

        def noted(verb):
            def request(_, path, *arguments, **options):
                bucket.requests.append((verb, path.removeprefix(f"{folder}/")))
                bucket.before_request(path)
                return getattr(disk, verb)(path, *arguments, **options)

            return request

        members = {verb: noted(verb) for verb in ("ls", "cat_file", "get_file")}
        driver = type(
            "Driver", (fsspec.AbstractFileSystem,), {"protocol": "bucket", "cachable": False, **members}
        )
        fsspec.register_implementation("bucket", driver, clobber=True)

    def read(self, suffix):
        return [path for verb, path in self.requests if verb != "ls" and path.endswith(suffix)]
