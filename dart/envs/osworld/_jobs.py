"""Drives OSWorld's code on a VM that is already running. Only `_fork_server` loads this."""

import fcntl
import hashlib
import math
import os
import re
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from desktop_env import desktop_env

_DOWNLOAD_TIMEOUT = 120
_MIN_FREE_BYTES = 64 * 2**20
_AGENTS_DOING = re.compile(r"No such file|Is a directory|Not a directory|Permission denied")


class GraderError(Exception):
    """A failure that OSWorld's code would only have logged."""


class BadTasks(Exception):
    """Each line names a file."""


class _RunningVm:
    """Stands in for the provider that would start and stop VMs."""

    def __init__(self, ports: list[int]) -> None:
        self._ports = ports

    def get_ip_address(self, path: str) -> str:
        return ":".join(map(str, [path, *self._ports]))

    def __getattr__(self, name: str) -> Any:
        return lambda *_: None


class _Traffic:
    """Sees every request of a job: caches downloads, and notes those that the VM failed."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._request = requests.Session.request
        self.failures: dict[str, str] = {}

    def __call__(self, session: Any, method: str, url: str, **options: Any) -> Any:
        parts = urlsplit(url)
        if "ports" in self._job and parts.port == self._job["ports"][0]:
            return self._to_vm(session, method, url, options)
        if method.upper() != "GET" or not options.get("stream"):
            return self._request(session, method, url, **options)
        cached = requests.Response()
        cached.status_code = 200
        cached.url = url
        cached.raw = self.download(url).open("rb")
        return cached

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

    def _to_vm(self, session: Any, method: str, url: str, options: dict[str, Any]) -> Any:
        """A failure is forgiven when the same request succeeds later."""
        route = urlsplit(url).path
        request = f"{route} {options.get('data') or options.get('json') or ''}".strip()
        try:
            reply = self._request(session, method, url, **options)
        except requests.RequestException as error:
            self.failures[request] = type(error).__name__
            raise
        self.failures.pop(request, None)
        if reply.status_code != 200 and self._is_fault(route, reply):
            self.failures[request] = f"{reply.status_code} {reply.text[:300]}"
        return reply

    def _is_fault(self, route: str, reply: Any) -> bool:
        if self._job["kind"] == "set-up":
            return bool(self._job["strict"]) and route.startswith("/setup/")
        return reply.status_code >= 500 and not _AGENTS_DOING.search(reply.text)


def do_job(job: dict[str, Any]) -> float | None:
    if job["kind"] == "ping":
        return None
    traffic = _Traffic(job)
    requests.Session.request = lambda *given, **options: traffic(*given, **options)
    if job["kind"] == "download":
        for url in job["urls"]:
            traffic.download(url)
        return None
    env = _attach(job)
    reward = None
    if job["kind"] == "validation":
        _validate(env, job["tasks"])
        return None
    _give_task(env, job["task"])
    if job["kind"] == "scoring":
        reward = env.evaluate()
        if shutil.disk_usage(job["folder"]).free < _MIN_FREE_BYTES:
            raise GraderError("the disk is full, and getters take that for a missing file")
    elif not env.setup_controller.setup(env.config):  # `reset` would swallow this
        raise GraderError("the VM did not answer during set-up")
    for request, failure in traffic.failures.items():
        raise GraderError(f"during {job['kind']}, the VM failed {request[:300]}: {failure}")
    return _as_number(reward) if job["kind"] == "scoring" else None


def _attach(job: dict[str, Any]) -> Any:
    for name in ("no_proxy", "NO_PROXY"):
        os.environ[name] = ",".join(filter(None, [os.environ.get(name), job["host"]]))
    provider = _RunningVm(job["ports"])
    desktop_env.create_vm_manager_and_provider = lambda *_, **__: (None, provider)
    os.chdir(job["folder"])
    return desktop_env.DesktopEnv(
        provider_name="docker",
        path_to_vm=job["host"],
        cache_dir=job["folder"],
        screen_size=tuple(job["screen"]),
        require_a11y_tree=False,
    )


def _give_task(env: Any, task: dict[str, Any]) -> None:
    env._set_task_info(task | {"id": "task"})  # the id becomes a folder's name
    env.setup_controller.reset_cache_dir(env.cache_dir)


def _validate(env: Any, tasks: dict[str, dict[str, Any]]) -> None:
    """Looks up every metric, getter and set-up step that the tasks name. No VM is involved."""
    problems = []
    for file, task in tasks.items():
        try:
            _give_task(env, task)
            for step in (*task.get("config", ()), *task["evaluator"].get("postconfig", ())):
                getattr(env.setup_controller, f"_{step['type']}_setup")
        except (AssertionError, AttributeError, KeyError, TypeError) as error:
            reason = str(error) or "its evaluator's lists differ in length"
            problems.append(f"{file}: is not a task that desktop-env knows ({reason}). Correct it.")
    if problems:
        raise BadTasks("\n".join(problems[:20]))


def _as_number(reward: Any) -> float:
    if not hasattr(reward, "__float__") or not math.isfinite(reward):
        raise GraderError(f"the metric gave {reward!r}, which is not a finite number")
    return float(reward)
