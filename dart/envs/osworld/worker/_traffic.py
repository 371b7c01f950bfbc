"""Sees every request of a grader's job, since OSWorld's code swallows the failures of most."""

import fcntl
import hashlib
import os
import re
import socket
import urllib.request
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3.util.connection

from ._waiting import Waits

_DOWNLOAD_TIMEOUT = 120
_VM_TIMEOUT = 130
_MISSING_FILE = re.compile(r"No such file|Is a directory|Not a directory|Permission denied")
_ABOUT_AN_APPLICATION = ("/window_size",)
"""These routes answer 500 when the application has been closed."""


class Traffic:
    """Caches downloads, and tells what the network failed from what the agent has closed."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.failures: dict[str, str] = {}
        """What failed and did not succeed later, each with how."""
        self.found_something_closed = False
        self._job = job
        self._request = requests.Session.request
        self._open_url = urllib.request.OpenerDirector.open
        self._waits = None
        if job["kind"] == "scoring":
            self._waits = Waits(self._post, job["task"]["evaluator"])

    def install(self) -> None:
        """Take over this process's requests."""
        requests.Session.request = lambda *given, **options: self._route(*given, **options)
        opener: Any = urllib.request.OpenerDirector
        opener.open = lambda *given, **options: self._by_urllib(*given, **options)
        if self._job.get("socket"):
            _send_to_socket(self._job["host"], self._job["socket"])

    def download(self, url: str) -> Path:
        path = Path(self._job["downloads"], hashlib.sha256(url.encode()).hexdigest())
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("ab") as lock, requests.Session() as session:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                reply = self._request(session, "GET", url, stream=True, timeout=_DOWNLOAD_TIMEOUT)
                reply.raise_for_status()
                with path.with_suffix(".partial").open("wb") as file:
                    file.writelines(reply.iter_content(2**16))
                    file.flush()
                    os.fsync(file.fileno())
                path.with_suffix(".partial").replace(path)
        return path

    def _route(self, session: Any, method: str, url: str, **options: Any) -> Any:
        parts = urlsplit(url)
        guest_port, *application_ports = self._job.get("ports") or [-1]
        if parts.port == guest_port:
            return self._to_vm(session, method, url, options)
        if parts.port in application_ports:
            return self._to_application(session, method, url, options)
        return self._to_outside(session, method, url, options)

    def _to_vm(self, session: Any, method: str, url: str, options: dict[str, Any]) -> Any:
        route = urlsplit(url).path
        request = (
            f"the VM failed {route} {options.get('data') or options.get('json') or ''}".strip()
        )

        def send() -> Any:
            return self._request(session, method, url, **options)

        if self._waits and route.startswith("/setup/"):
            send = partial(self._waits.send_step, route, options, send)
        reply = self._noting_failure(request, send)
        if reply.status_code != 200 and self._is_fault(route, reply):
            self.failures[request] = f"HTTP {reply.status_code} {reply.text[:300]}"
        elif reply.status_code != 200:
            self.found_something_closed = True
        return reply

    def _to_application(self, session: Any, method: str, url: str, options: dict[str, Any]) -> Any:
        """Chrome or VLC in the VM. The coordinator checks afterwards that the VM itself is up."""
        try:
            return self._request(session, method, url, **options)
        except requests.ConnectionError as error:
            self.found_something_closed |= not isinstance(error, requests.Timeout)
            raise

    def _to_outside(self, session: Any, method: str, url: str, options: dict[str, Any]) -> Any:
        request = f"the network failed {url}"
        if method.upper() != "GET" or not options.get("stream"):
            send = partial(self._request, session, method, url, **options)
            reply = self._noting_failure(request, send)
            if reply.status_code >= 500 or reply.status_code == 429:
                self.failures[request] = str(reply.status_code)
            return reply
        cached = requests.Response()
        cached.status_code = 200
        cached.url = url
        cached.raw = self._noting_failure(request, partial(self.download, url)).open("rb")
        return cached

    def _by_urllib(self, opener: Any, target: Any, *given: Any, **options: Any) -> Any:
        request = f"the network failed {getattr(target, 'full_url', target)}"
        return self._noting_failure(
            request, partial(self._open_url, opener, target, *given, **options)
        )

    def _noting_failure(self, request: str, send: Any) -> Any:
        try:
            reply = send()
        except OSError as error:
            is_ours = type(error).__module__.startswith(__package__ or "")
            self.failures[request] = str(error) if is_ours else type(error).__name__
            raise
        self.failures.pop(request, None)
        return reply

    def _is_fault(self, route: str, reply: Any) -> bool:
        if self._job["kind"] == "set-up":
            return bool(self._job["strict"]) and route.startswith("/setup/")
        if reply.status_code == 500 and route in _ABOUT_AN_APPLICATION:
            return False
        return reply.status_code >= 500 and not _MISSING_FILE.search(reply.text)

    def _post(self, route: str, **options: Any) -> Any:
        host = self._job["host"]
        url = f"http://{f'[{host}]' if ':' in host else host}:{self._job['ports'][0]}{route}"
        with requests.Session() as session:
            return self._request(session, "POST", url, timeout=_VM_TIMEOUT, **options)


def _send_to_socket(host: str, path: str) -> None:
    """A desktop with no VM has no port. Connections to its made-up host go to its Unix socket."""
    connect = urllib3.util.connection.create_connection

    def create_connection(address: tuple[str, int], *given: Any, **options: Any) -> Any:
        if address[0] != host:
            return connect(address, *given, **options)
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(path)
        return connection

    urllib3.util.connection.create_connection = create_connection
