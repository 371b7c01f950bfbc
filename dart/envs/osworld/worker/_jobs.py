"""Drives OSWorld's code on a VM that is already running. Only `_fork_server` loads this."""

import importlib.util
import math
import os
import shutil
import sys
import types
from typing import Any

from ._blame import forgive_metrics
from ._traffic import Traffic

_HAS_OCR = importlib.util.find_spec("easyocr") is not None
if not _HAS_OCR:  # one metric needs it, and it brings torch
    sys.modules["easyocr"] = types.ModuleType("easyocr")

from desktop_env import desktop_env  # noqa: E402 - it imports easyocr

_MIN_FREE_BYTES = 64 * 2**20
_READS_IMAGES = "compare_image_text"
_NO_OCR = (
    "needs easyocr, which is left out for its size. Install torch's CPU build and easyocr with "
    f"{sys.executable} -m pip."
)
_UNKNOWN = (
    "is not a task that this desktop-env knows ({}). Correct it, or name a Python with a newer "
    "desktop-env in osworld.python."
)


class GraderError(Exception):
    """A failure that OSWorld's code would only have logged."""


class _RunningVm:
    """Stands in for the provider that would start and stop VMs."""

    def __init__(self, ports: list[int]) -> None:
        self._ports = ports

    def get_ip_address(self, path: str) -> str:
        return ":".join(map(str, [path, *self._ports]))

    def __getattr__(self, name: str) -> Any:
        return lambda *_: None


def do_job(job: dict[str, Any]) -> object:
    if job["kind"] == "ping":
        return None
    traffic = Traffic(job)
    traffic.install()
    match job["kind"]:
        case "download":
            for url in job["urls"]:
                traffic.download(url)
        case "models" if _needs_ocr(job["task"]):
            import easyocr

            easyocr.Reader(["en"])  # it keeps what it downloads
        case "validation":
            return _validate(_attach(job), job["tasks"])
        case "set-up":
            env = _attach(job)
            _give_task(env, job["task"])
            if not env.setup_controller.setup(env.config):  # `reset` would swallow this
                raise GraderError("the VM did not answer during set-up")
            _require_no_failure(job, traffic)
        case "scoring":
            return _score(job, traffic)
    return None


def _score(job: dict[str, Any], traffic: Traffic) -> float:
    env = _attach(job)
    _give_task(env, job["task"])
    forgive_metrics(env)
    try:
        reward = env.evaluate()
    except (MemoryError, ImportError):
        raise
    except Exception:
        if not traffic.found_something_closed:
            raise
        reward = 0  # as OSWorld means it for an application or a folder that is gone
    if shutil.disk_usage(job["folder"]).free < _MIN_FREE_BYTES:
        raise GraderError("the disk is full, and getters take that for a missing file")
    _require_no_failure(job, traffic)
    return _as_number(reward)


def _require_no_failure(job: dict[str, Any], traffic: Traffic) -> None:
    for request, failure in traffic.failures.items():
        raise GraderError(f"during {job['kind']}, {request[:300]}: {failure}")


def _needs_ocr(task: dict[str, Any]) -> bool:
    metrics = task["evaluator"]["func"]
    return _READS_IMAGES in (metrics if isinstance(metrics, list) else [metrics])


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


def _validate(env: Any, tasks: dict[str, dict[str, Any]]) -> dict[str, str]:
    """Look up every metric, getter and set-up step, and give each bad task's problem."""
    problems = {}
    for name, task in tasks.items():
        try:
            _give_task(env, task)
            for step in (*task.get("config", ()), *task["evaluator"].get("postconfig", ())):
                getattr(env.setup_controller, f"_{step['type']}_setup")
        except (AssertionError, AttributeError, KeyError, TypeError) as error:
            problems[name] = _UNKNOWN.format(str(error) or "its evaluator's lists differ in length")
        if _needs_ocr(task) and not _HAS_OCR:
            problems[name] = _NO_OCR
    return problems


def _as_number(reward: Any) -> float:
    if not hasattr(reward, "__float__") or not math.isfinite(reward):
        raise GraderError(f"the metric gave {reward!r}, which is not a finite number")
    return float(reward)
