"""A node whose containers are local processes. It stands in for the kubelet and its runtime.

Statuses and events are worded as in the source of kubelet 1.32 and containerd. An image is a PATH, and a
volume is a folder whose path replaces the mount's.
"""

import base64
import contextlib
import datetime
import http.server
import os
import re
import shutil
import signal
import ssl
import subprocess
import threading
import time
import uuid
from urllib.parse import parse_qs, urlsplit

import psutil

from tests.support.user import isolated_environment

_OF_THE_MACHINE = re.compile(r"PIP_|.*(CERT|CA_BUNDLE|_proxy|_PROXY)|NO_GCE|AWS_EC2|JAX_|LANG")
LOW_MEMORY = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 61Mi. "


def _now():
    return datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


class Node:
    """``when_ready[task id]`` is called with the Container once its job has printed "ready"."""

    def __init__(self, kubernetes, images):
        self.api, self.images, self.containers, self.when_ready = kubernetes, images, {}, {}
        self._stopped = threading.Event()
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), self._log_handler())
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(kubernetes.certificate, kubernetes.key)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        room = {"cpu": "8", "memory": "32Gi", "pods": "100", "example.com/chip": "1"}
        status = {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        kubernetes.create({"kind": "Node", "metadata": {"name": "node"}, "status": status})
        for work in (self._server.serve_forever, self._follow):
            threading.Thread(target=work, daemon=True).start()

    def close(self):
        self._stopped.set()
        self._server.shutdown()
        for container in self.containers.values():
            container.kill()

    def of_task(self, task_id):
        return [each for each in self.containers.values() if each.task_id == task_id]

    def _follow(self):
        while not self._stopped.wait(0.3):
            for pod in self.api.call("GET", "api/v1/pods", fieldSelector="spec.nodeName=node")["items"]:
                if (uid := pod["metadata"]["uid"]) not in self.containers:
                    self.containers[uid] = Container(self, pod)
                if "deletionTimestamp" in pod["metadata"]:
                    self.containers[uid].delete(pod)

    def _log_handler(self):
        node = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                query, name = parse_qs(url.query), url.path.split("/")[3]
                container = [each for each in node.containers.values() if each.name == name][-1]
                self.send_response(200)
                self.end_headers()
                sent = max(0, len(container.lines) - int(query.get("tailLines", [1 << 30])[0]))
                with contextlib.suppress(OSError):
                    while True:
                        over, lines = (
                            container.ended.is_set() or "follow" not in query,
                            container.lines[sent:],
                        )
                        self.wfile.write(b"".join(lines))
                        sent += len(lines)
                        if over:
                            return
                        time.sleep(0.2)

            def log_message(self, *_):
                pass

        return Handler


class Container:
    def __init__(self, node, pod):
        self.node, self.pod, self.spec = node, pod, pod["spec"]["containers"][0]
        self.name, self.namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        self.path = f"api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self.task_id = pod["metadata"].get("labels", {}).get("task_id")
        self.folder = node.api.user.folder / "pods" / pod["metadata"]["uid"]
        self.lines, self.ended, self.process = [], threading.Event(), None
        self._reason, self._more, self._deleting = None, {}, False
        threading.Thread(target=self._live, daemon=True).start()

    def kill(self):
        """Kills all of the container's processes at once, as the kernel does on cgroup v2."""
        if self.process and self.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for process in [
                    psutil.Process(self.process.pid),
                    *psutil.Process(self.process.pid).children(True),
                ]:
                    with contextlib.suppress(psutil.Error):
                        process.kill()

    def run_out_of_memory(self):
        self._reason = "OOMKilled"
        self.kill()

    def evict_for_memory(self):
        self._more = {"reason": "Evicted", "message": LOW_MEMORY}
        self._event("Warning", "Evicted", LOW_MEMORY)
        self.kill()

    def delete(self, pod):
        def stop():
            self.pod = pod
            if self.process and self.process.poll() is None:
                self._event("Normal", "Killing", f"Stopping container {self.spec['name']}")
                self.process.send_signal(signal.SIGTERM)
            if not self.ended.wait(30):
                self.kill()
                self.ended.wait()
            only_this = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
            self.node.api.call("DELETE", self.path, only_this, allow=[404, 409])

        if not self._deleting:
            self._deleting = True
            threading.Thread(target=stop, daemon=True).start()

    def _live(self):
        try:
            self._run()
        finally:
            self.ended.set()

    def _run(self):
        image = self.spec["image"]
        if image not in self.node.images:
            why = (
                f'failed to pull and unpack image "{image}": failed to resolve reference "{image}": not found'
            )
            self._event("Warning", "Failed", f'Failed to pull image "{image}": {why}')
            return self._report("Pending", waiting={"reason": "ErrImagePull", "message": why})
        variables, command = self._prepare(self.node.images[image])
        program = shutil.which(command[0], path=variables["PATH"])
        if program is None:
            why = (
                f'unable to start container process: exec: "{command[0]}": executable file not found in $PATH'
            )
            return self._report(
                "Failed", terminated={"exitCode": 128, "reason": "StartError", "message": why}
            )
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(
            [program, *command[1:]], env=variables, cwd=self.folder, start_new_session=True, **pipes
        )
        self._report("Running", running={"startedAt": _now()})
        for line in self.process.stdout:
            self.lines.append(f"{_now()} ".encode() + line)
            if line == b"ready\n" and self.task_id in self.node.when_ready:
                threading.Thread(target=self.node.when_ready[self.task_id], args=(self,), daemon=True).start()
        code = self.process.wait()
        end = {"exitCode": 128 - code if code < 0 else code, "finishedAt": _now()}
        end["reason"] = self._reason or ("Error" if code else "Completed")
        return self._report("Failed" if code else "Succeeded", terminated=end)

    def _prepare(self, path):
        self.folder.mkdir(parents=True)
        machine = {k: v for k, v in isolated_environment(self.folder).items() if _OF_THE_MACHINE.match(k)}
        variables = {**machine, "PATH": path, "HOME": str(self.folder), "TMPDIR": str(self.folder)}
        volumes = {volume["name"]: volume for volume in self.pod["spec"].get("volumes", ())}
        mounts = {m["mountPath"]: self._mount(volumes[m["name"]]) for m in self.spec.get("volumeMounts", ())}

        def expand(text):
            text = re.sub(
                r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text
            )
            for inside, outside in mounts.items():
                text = re.sub(rf"(?:^|(?<=://)){re.escape(inside)}(?=/|$)", outside, text)
            return text

        for source in self.spec.get("envFrom", ()):
            variables |= {
                k: v.decode() for k, v in self._entries("secrets", source["secretRef"]["name"]).items()
            }
        for variable in self.spec.get("env", ()):
            variables[variable["name"]] = expand(variable.get("value", ""))
        command = self.spec.get("command") or ["entrypoint"]
        return variables, [expand(word) for word in (*command, *self.spec.get("args", ()))]

    def _mount(self, volume):
        if "hostPath" in volume:
            return volume["hostPath"]["path"]
        folder, entries = self.folder / volume["name"], {}
        folder.mkdir()
        if "secret" in volume:
            entries = self._entries("secrets", volume["secret"]["secretName"])
        for source in volume.get("projected", {}).get("sources", ()):
            if "configMap" in source:
                entries |= self._entries("configmaps", source["configMap"]["name"], "binaryData")
        for name, data in entries.items():
            (folder / name).write_bytes(data)
        return os.fspath(folder)

    def _entries(self, kind, name, key="data"):
        found = self.node.api.call("GET", f"api/v1/namespaces/{self.namespace}/{kind}/{name}", allow=[404])
        return {name: base64.b64decode(text) for name, text in found.get(key, {}).items()}

    def _report(self, phase, **state):
        state = {**dict.fromkeys(("waiting", "running", "terminated")), **state}
        own = {"name": self.spec["name"], "image": self.spec["image"], "imageID": "", "restartCount": 0}
        status = {"phase": phase, "containerStatuses": [{**own, "ready": phase == "Running", "state": state}]}
        self.node.api.call("PATCH", f"{self.path}/status", {"status": status | self._more}, allow=[404])

    def _event(self, kind, reason, message):
        about = {key: self.pod["metadata"][key] for key in ("name", "namespace", "uid", "resourceVersion")}
        event = {"type": kind, "reason": reason, "message": message, "lastTimestamp": _now()}
        names = {"metadata": {"name": f"e{uuid.uuid4().hex}"}, "involvedObject": {"kind": "Pod", **about}}
        self.node.api.create({"kind": "Event", **names, **event}, self.namespace)
