"""Waits inside scoring, where OSWorld has fixed sleeps that a slow VM outlasts."""

import json
import re
import time
from collections.abc import Callable
from typing import Any

Post = Callable[..., Any]
"""Sends a request to a route of the VM, and gives the reply."""

_SAVES = re.compile(r"""ctrl['"],\s*['"]s['"]""")
_CALM_SECONDS = 20
_LEAST_SAVE_SECONDS = 10
"""How long a file on a calm desktop must stay as it was, before no save is taken to be coming."""
_MOST_SAVE_SECONDS = 120
_POLL_SECONDS = 0.25

_CALM = """
import glob as _glob, os as _os, time as _time
_sleep = _time.sleep
def _read(path):
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
def _is_busy(known={}):
    display = b"\\0DISPLAY=" + _os.environb.get(b"DISPLAY", b"") + b"\\0"
    for process in _glob.glob("/proc/[0-9]*"):
        if process not in known:
            is_mine = process == "/proc/%d" % _os.getpid()
            known[process] = not is_mine and display in b"\\0" + _read(process + "/environ")
        for stat in _glob.glob(process + "/task/*/stat") if known[process] else ():
            if _read(stat).rpartition(b") ")[2][:1] in (b"R", b"D"):
                return True
    return False
def _calm(end):
    recent = [True] * 15
    while sum(recent) > 1 and _time.monotonic() < end:
        _sleep(0.02)
        recent = recent[1:] + [_is_busy()]
    return sum(recent) <= 1
"""
"""Runs in the VM. Its applications are calm once none of them wants a processor, however slow."""

_PATIENT_SLEEPS = """
def _patient_sleep(seconds, end=_time.monotonic() + 60):
    _sleep(seconds)
    if seconds >= 0.3:
        _calm(end)
_time.sleep = _patient_sleep
"""


class SlowSave(OSError):
    """The VM stayed busy, and the file stayed as it was."""


class Waits:
    """Sends the steps that come before scoring, and lets each have its effect."""

    def __init__(self, post: Post, evaluator: dict[str, Any]) -> None:
        self._post = post
        self._files = _files_to_score(evaluator)
        self._has_waited = False

    def send_step(self, route: str, options: dict[str, Any], send: Callable[[], Any]) -> Any:
        """`send` makes the request from `options`, which this may change first."""
        if not self._has_waited:  # for the agent's last action
            self._has_waited = True
            self._wait_for_calm()
        script = _make_sleeps_patient(options) if route == "/setup/execute" else ""
        before = self._read_files() if _SAVES.search(script) else []
        reply = send()
        if before:
            self._wait_for_save(before)
        else:
            self._wait_for_calm()
        return reply

    def _wait_for_save(self, before: list[bytes | None]) -> None:
        began = time.monotonic()
        previous = before
        while True:
            is_calm = self._wait_for_calm()
            current = self._read_files()
            waited = time.monotonic() - began
            if current == previous and current != before:
                return
            if current == before and is_calm and waited > _LEAST_SAVE_SECONDS:
                return
            if waited > _MOST_SAVE_SECONDS:
                raise SlowSave(f"the VM was still busy {waited:.0f} s after Ctrl-S")
            previous = current
            time.sleep(_POLL_SECONDS)

    def _wait_for_calm(self) -> bool:
        """Tell whether the applications came to rest. A VM that cannot say is taken to be calm."""
        script = f"{_CALM}\nprint('calm' if _calm(_time.monotonic() + {_CALM_SECONDS}) else 'busy')"
        reply = self._post("/execute", json={"command": ["python", "-c", script], "shell": False})
        return not (reply.status_code == 200 and re.search(r'"output":\s*"busy', reply.text))

    def _read_files(self) -> list[bytes | None]:
        replies = [self._post("/file", data={"file_path": path}) for path in self._files]
        return [reply.content if reply.status_code == 200 else None for reply in replies]


def _files_to_score(evaluator: dict[str, Any]) -> list[str]:
    results = evaluator.get("result") or []
    paths = []
    for getter in results if isinstance(results, list) else [results]:
        if getter and getter.get("type") in ("vm_file", "content_from_vm_file"):
            paths += getter["path"] if isinstance(getter["path"], list) else [getter["path"]]
    return list(dict.fromkeys(paths))


def _make_sleeps_patient(options: dict[str, Any]) -> str:
    """Have each sleep of a pyautogui script wait for calm too. Return the command as it was."""
    body = options.get("json") or json.loads(options.get("data") or "{}")
    match body.get("command"):
        case [python, "-c", str(script)] if "pyautogui" in script:
            body["command"] = [python, "-c", _CALM + _PATIENT_SLEEPS + script]
            if not options.get("json"):
                options["data"] = json.dumps(body)
            return script
        case command:
            return str(command)
