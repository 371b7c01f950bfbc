"""Which of OSWorld's tasks a desktop with no VM can set up and score."""

import re
import shutil
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from dart.config import Config
from dart.envs.osworld._tasks import load_tasks
from dart.records import Task

_STEPS = {
    *["download", "upload_file", "launch", "open", "execute", "command", "sleep"],
    *["activate_window", "close_window"],
}
_GETTERS = {
    *["vm_file", "content_from_vm_file", "cloud_file", "cache_file", "rule", "list_directory"],
    *["vm_command_line", "vm_command_error", "audio_in_slide", "background_image_in_slide"],
}
_PROGRAMS = {"chrome": "google-chrome", "vscode": "code", "vs_code": "code"}
_ALWAYS_THERE = re.compile(r"os|terminal|libreoffice.*|calc|writer|files?|pdf|image", re.I)
_SYSTEM_COMMAND = re.compile(r"\b(sudo|apt|snap|systemctl|timedatectl|gsettings|pactl|dconf)\b")


def osworld_tasks(config: Config, *, has_network: bool) -> list[Task]:
    """Load the tasks, and set aside those that need a whole VM."""
    return [
        replace(task, unsupported=task.unsupported or next(_obstacles(task, has_network), ""))
        for task in load_tasks(config)
    ]


def _obstacles(task: Task, has_network: bool) -> Iterator[str]:
    evaluator = task.data["evaluator"]
    steps = [*task.data.get("config", ()), *evaluator.get("postconfig", ())]
    getters = [*_listed(evaluator.get("result")), *_listed(evaluator.get("expected"))]
    for kinds, known, what in ((steps, _STEPS, "set-up step"), (getters, _GETTERS, "getter")):
        for kind in (one.get("type") for one in kinds):
            if kind not in known:
                yield f"the desktop lacks its {what} {kind}"
    for program in _programs(task, steps):
        if not shutil.which(program, path="/usr/bin:/bin"):
            yield f"it needs {program}, which is not installed"
    for one in (*(step["parameters"] for step in steps), *getters):
        if found := _SYSTEM_COMMAND.search(str(one.get("command", ""))):
            yield f"it runs {found[0]}, which needs a whole system"
    if "proxy" in task.tags and not has_network:
        yield "it needs the internet"


def _programs(task: Task, steps: list[dict[str, Any]]) -> Iterator[str]:
    for application in map(str, task.data.get("related_apps", ())):
        if not _ALWAYS_THERE.fullmatch(application):
            yield _PROGRAMS.get(application, application)
    for step in steps:
        command = step["parameters"].get("command", "") if step["type"] == "launch" else ""
        words = command.split() if isinstance(command, str) else command
        program = next((word for word in words if "=" not in word), "python")
        if program != "python":
            yield program


def _listed(getters: Any) -> list[dict[str, Any]]:
    return list(filter(None, getters if isinstance(getters, list) else [getters]))
