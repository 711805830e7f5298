"""deploy/: the manifests go to the real API server, and the Dockerfile's steps are replayed in a folder."""

import re
import shlex
import shutil

import httpx
import pytest

from mldiag.viewers.ports import free_port
from tests.support.console import curve, get, open_viewer
from tests.support.stored import Writer
from tests.support.user import ROOT, wait_for

pytestmark = pytest.mark.xdist_group("others")
TOKEN = "a-token-for-these-tests"


def built_image(user):
    """Replays the Dockerfile in a folder, and returns the image's PATH."""
    steps = [
        shlex.split(line)
        for line in (ROOT / "deploy/Dockerfile").read_text().splitlines()
        if line[:1].isupper()
    ]
    for *sources, target in (words[1:] for words in steps if words[0] == "COPY"):
        for source in sources:
            (user.folder / "source").mkdir(exist_ok=True)
            (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(
                ROOT / source, f"{user.folder}{target}"
            )
    (wanted,) = [words[-1] for words in steps if words[:3] == ["RUN", "pip", "install"]]
    uv, python = ROOT / ".venv/bin/uv", user.folder / "image/bin/python"
    user.call([uv, "venv", "--python", ROOT / ".venv/bin/python", "image"])
    user.call(
        [uv, "pip", "install", "--python", python, f".{wanted}"], env={"XDG_CACHE_HOME": ""}, timeout=500
    )
    return str(python.parent)


def test_the_manifests_are_admitted_as_restricted_and_their_pod_serves_a_run(
    user, kubernetes, node, minio, postgres
):
    strict = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    namespace, port = kubernetes.namespace("console", **strict), free_port()
    store = f"s3://{minio.bucket()}/mldiag"
    Writer(store, "r").record([0, 1], {"loss": [2, 1]}).end()
    settings = {"STORE": store, "CONSOLE_TOKEN": TOKEN, "INDEX_URL": postgres.database()}
    kubernetes.secret(
        namespace, "mldiag-console", {f"MLDIAG_{name}": value for name, value in settings.items()}
    )
    kubernetes.secret(namespace, "mldiag-store", minio.variables)
    _, deployment, service = kubernetes.apply(ROOT / "deploy/console.yaml", namespace)
    template = deployment["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    assert re.search(rf"-t {container['image']}\b", (ROOT / "deploy/Dockerfile").read_text())
    node.images[container["image"]] = built_image(user)
    on_loopback = {"LISTEN_ON": "127.0.0.1", "LISTEN_PORT": str(port)}
    for variable in container["env"]:
        variable["value"] = on_loopback.get(variable["name"], variable["value"])
    kubernetes.create({"kind": "Pod", "metadata": {"name": "console"}, "spec": template["spec"]}, namespace)
    pod = wait_for(lambda: next((each for each in node.containers.values() if each.name == "console"), None))
    try:
        wait_for(lambda: pod.ended.is_set() or b"console is at" in b"".join(pod.lines), what="the console")
        url, signed_in = f"http://127.0.0.1:{port}", {"headers": {"Authorization": f"Bearer {TOKEN}"}}
        assert not pod.ended.is_set(), pod.lines
        assert httpx.get(f"{url}/api/v1/runs", trust_env=False).status_code == 401
        wait_for(lambda: get(f"{url}/api/v1/runs", **signed_in).json()["runs"], what="the index")
        viewer = open_viewer(f"{url}/runs/r/tensorboard", **signed_in)
        assert list(curve(viewer, get=lambda *a, **k: get(*a, **k, **signed_in)).values()) == [{0: 2, 1: 1}]
    finally:
        pod.kill()
