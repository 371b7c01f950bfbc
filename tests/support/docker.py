"""A Docker daemon whose containers are fake guests."""

import json
import uuid
from urllib.parse import unquote

from dart.testing import FakeGuest
from dart.testing._server import LoopbackServer, json_body

PORTS = ("5000/tcp", "9222/tcp", "8006/tcp", "8080/tcp")


class FakeDocker:
    def __init__(self):
        self.containers = {}
        self.created = []
        self.images = {"happysixd/osworld-docker"}
        self.failing_boots = 0
        self.server = LoopbackServer(self.answer)
        self.address = f"tcp://127.0.0.1:{self.server.port}"

    def answer(self, request):
        match request.method, unquote(request.path).split("/")[1:]:
            case "GET", ["_ping"]:
                return 200, b"OK"
            case "GET", ["images", *name, "json"]:
                return (200, {}) if "/".join(name) in self.images else (404, {"message": "none"})
            case "POST", ["images", "create"]:
                self.images.add(request.query["fromImage"])
                return 200, b'{"status": "Pulling"}\n{"status": "Done"}\n'
            case "POST", ["containers", "create"]:
                self.created.append(json_body(request))
                return 201, {"Id": self.add(self.created[-1]["Labels"])}
            case "GET", ["containers", "json"]:
                key, value = json.loads(request.query["filters"])["label"][0].split("=", 1)
                listed = list(self.containers.values())
                return 200, [one for one in listed if one["Labels"].get(key) == value]
            case method, ["containers", name, *rest] if name in self.containers:
                return self.on_container(method, self.containers[name], rest)
        return 404, {"message": "no such container"}

    def add(self, labels):
        name = uuid.uuid4().hex
        self.containers[name] = {"Id": name, "Labels": labels, "port": None}
        return name

    def on_container(self, method, container, rest):
        if method == "DELETE":
            if self.containers.pop(container["Id"])["port"]:
                self.server.close_port(container["port"])
        elif rest == ["start"] and self.failing_boots:
            self.failing_boots -= 1
        elif rest == ["start"]:
            container["port"] = self.server.open_port(FakeGuest().answer)
        else:
            binding = [{"HostIp": "127.0.0.1", "HostPort": str(container["port"])}]
            state = {"Running": bool(container["port"]), "ExitCode": 88}
            return 200, {
                "State": state,
                "NetworkSettings": {"Ports": dict.fromkeys(PORTS, binding)},
            }
        return 200, b""
