"""The routes of OSWorld's own guest server that its grader needs for set-up and scoring."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from email.parser import BytesParser
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from . import home, processes
from .session import Session

Answer = tuple[int, object]

_EXECUTE_SECONDS = 120
_MAX_FILE_BYTES = 2**28
_TEXT_FILES = (".txt", ".md", ".py", ".sh", ".json", ".log", "")


def answer(session: Session, route: str, body: bytes, content_type: str) -> Answer:
    match route:
        case "/terminal":  # asked only to see that the server is up
            return 200, {"output": None, "status": "success"}
        case "/execute" | "/setup/execute":
            result = _execute(json.loads(body))
            session.settle()
            return 200, result
        case "/file":
            try:
                path = _expand(parse_qs(body.decode())["file_path"][0])
                return 200, home.read_file(Path(path), _MAX_FILE_BYTES)
            except OSError as error:
                return 404, {"error": str(error)}
        case "/list_directory":
            folder = Path(json.loads(body)["path"])
            return (200, {"directory_tree": _tree(folder)}) if folder.is_dir() else (404, {})
        case "/setup/upload":
            _upload(body, content_type)
        case "/setup/launch":
            request = json.loads(body)
            processes.launch(_command(request), shell=request.get("shell", False))
            session.settle()
        case "/setup/open_file":
            session.open_window(_opener(Path(_expand(json.loads(body)["path"]))))
        case "/setup/activate_window" | "/setup/close_window":
            request = json.loads(body)
            flags = ["-x"] * request.get("by_class", False) + ["-F"] * request.get("strict", False)
            verb = "-a" if "activate" in route else "-c"
            _execute({"command": ["wmctrl", *flags, verb, request["window_name"]]})
            session.settle()
        case _:
            return 501, {"error": f"a desktop with no VM has no {route}"}
    return 200, b"done"


def _execute(request: dict[str, Any]) -> dict[str, Any]:
    """A command that cannot start, as when the policy has used up the processes, has failed."""
    try:
        process = subprocess.Popen(
            _command(request),
            shell=request.get("shell", False),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
        try:
            output, error = process.communicate(timeout=_EXECUTE_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    except (OSError, subprocess.TimeoutExpired) as failure:
        return {"status": "success", "output": "", "error": str(failure)[-500:], "returncode": 127}
    return {"status": "success", "output": output, "error": error, "returncode": process.returncode}


def _command(request: dict[str, Any]) -> str | list[str]:
    command: str | list[str] = request["command"]
    if request.get("shell"):
        return command
    words = shlex.split(command) if isinstance(command, str) else command
    return [_expand(word) if word.startswith("~/") else word for word in words]


def _upload(body: bytes, content_type: str) -> None:
    form: Any = BytesParser().parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body)
    parts = {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
        for part in form.get_payload()
    }
    home.write(Path(_expand(parts["file_path"].decode())), parts["file_data"])


def _opener(path: Path) -> list[str]:
    if not path.exists():
        raise FileNotFoundError(f"there is no {path} to open")
    if path.is_dir():
        return ["pcmanfm", str(path)]
    if path.suffix.lower() in _TEXT_FILES:
        return ["mousepad", str(path)]
    return ["libreoffice", "--nologo", "--norestore", str(path)]


def _tree(path: Path) -> dict[str, Any]:
    if path.is_symlink() or not path.is_dir():
        return {"type": "file", "name": path.name}
    children = []
    with suppress(OSError, RecursionError):
        children = [_tree(child) for child in path.iterdir()]
    return {"type": "directory", "name": path.name, "children": children}


def _expand(path: str) -> str:
    return os.path.expandvars(os.path.expanduser(path))  # noqa: PTH111 - Path's may raise
