"""The few routes of Docker's Engine API that running VMs takes."""

import json
import os
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from dart._support.http import error_message
from dart.actors import Fault, deadline

RUN_LABEL = "dart.run"
"""Its value is the run's folder, which only one process can have locked."""
START_LABEL = "dart.start"
"""Its value differs each time that a run starts, so that a resumed run's VMs are spared."""

_DEFAULT_HOST = "unix:///var/run/docker.sock"
_TIMEOUT = 120
_PULL_TIMEOUT = 3600


class Daemon:
    """The Docker daemon that `DOCKER_HOST` names."""

    def __init__(self) -> None:
        self.address = os.environ.get("DOCKER_HOST") or _DEFAULT_HOST
        parts = urlsplit(self.address)
        self._socket = parts.path if parts.scheme == "unix" else None
        self._url = "http://docker" if self._socket else f"http://{parts.netloc}"
        is_local = parts.scheme in ("tcp", "http") and parts.hostname in ("127.0.0.1", "localhost")
        if not (self._socket or is_local):
            raise Fault(
                "DOCKER_HOST must name a Unix socket or a loopback port, since the VMs listen only "
                "on their own machine. For VMs on another one, use an emulator server.",
                boundary="environment",
                retryable=False,
            )

    async def ping(self) -> None:
        await self._request("GET", "/_ping")

    async def has_image(self, image: str) -> bool:
        reply = await self._request("GET", f"/images/{quote(image, '/:@')}/json", allowed=(404,))
        return reply.status_code != 404

    async def pull(self, image: str) -> None:
        # With no tag, Docker would pull every tag of the image.
        has_tag = ":" in image.rpartition("/")[2]
        params = {"fromImage": image} | ({} if has_tag else {"tag": "latest"})
        reply = await self._request("POST", "/images/create", _PULL_TIMEOUT, params=params)
        last = reply.content.strip().rpartition(b"\n")[2]
        if b'"error"' in last:  # the status was sent before the pull failed
            raise Fault(f"Docker could not pull {image}: {error_message(last)}")

    async def create(self, name: str, settings: dict[str, Any]) -> str:
        params = {"name": name}
        reply = await self._request("POST", "/containers/create", params=params, json=settings)
        return str(reply.json()["Id"])

    async def start(self, container: str) -> None:
        await self._request("POST", f"/containers/{container}/start")

    async def inspect(self, container: str) -> dict[str, Any]:
        return dict((await self._request("GET", f"/containers/{container}/json")).json())

    async def remove(self, container: str) -> None:
        """Kill and remove a container, with the volume that holds its VM's changes."""
        gone_or_going = (404, 409)
        params = {"force": "true", "v": "true"}
        route = f"/containers/{container}"
        await self._request("DELETE", route, allowed=gone_or_going, params=params)

    async def labelled(self, label: str, value: str) -> list[str]:
        """Return the ids of the containers with this label, running or not."""
        params = {"all": "true", "filters": json.dumps({"label": [f"{label}={value}"]})}
        listed = (await self._request("GET", "/containers/json", params=params)).json()
        return [one["Id"] for one in listed if (one.get("Labels") or {}).get(label) == value]

    async def _request(
        self,
        method: str,
        route: str,
        timeout: float = _TIMEOUT,
        allowed: tuple[int, ...] = (),
        **options: Any,
    ) -> httpx.Response:
        transport = httpx.AsyncHTTPTransport(uds=self._socket, verify=False)  # it has no TLS
        try:
            with deadline(timeout, f"Docker's {route}", boundary="environment"):
                async with httpx.AsyncClient(transport=transport, timeout=None) as client:
                    reply = await client.request(method, self._url + route, **options)
        except httpx.HTTPError as error:
            raise Fault(
                f"cannot reach Docker at {self.address} ({str(error) or type(error).__name__}). "
                "Start it, join the group docker, or set DOCKER_HOST.",
                boundary="environment",
            ) from None
        if reply.status_code >= 400 and reply.status_code not in allowed:
            said = error_message(reply.content)
            message = f"Docker answered {route} with {reply.status_code}: {said}"
            raise Fault(message, boundary="environment")
        return reply
