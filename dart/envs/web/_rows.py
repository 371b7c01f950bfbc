"""One row of a web app's table: its page, its scripts and its solution."""

import re
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from dart.envs.web._addresses import PORT, address_of_file, is_web_address, origin_of
from dart.records import Action
from dart.tasks._table import BadRow, Row

_REQUIRED = {
    "instruction": "Say what the agent should do.",
    "url": "Give an address, or a file beside the table.",
    "check": "Give a JavaScript expression for the reward.",
}
_OPTIONAL = ("setup", "solution", "domain", "id")
_PAGE_AND_REST = re.compile(r"([^?#]*)(.*)", re.DOTALL)
_COMMANDS = "click LABEL, type TEXT, press KEY, scroll up or scroll down"


class WebTask(Struct, frozen=True):
    instruction: str
    url: str
    check: str
    setup: str | None = None
    solution: str | list[str] | None = None
    domain: str | int | None = None

    @property
    def steps(self) -> list[Action]:
        """The solution's commands as actions. A click names its element in `text`."""
        solution = self.solution or []
        lines = solution.splitlines() if isinstance(solution, str) else solution
        return [_to_action(line.strip()) for line in lines if line.strip()]


def read_row(row: Row) -> WebTask:
    """Raise `BadRow` unless it is a task. Other columns are the user's own."""
    for name, advice in _REQUIRED.items():
        if row.get(name) in (None, ""):
            near = [key for key in row if key != name and get_close_matches(key.lower(), [name])]
            raise BadRow(f'has no "{name}". ' + (f'Rename "{near[0]}".' if near else advice))
    for key in row:
        meant = re.sub(r"[\s_-]", "", key.lower())
        if key not in _OPTIONAL and meant in _OPTIONAL[:2]:
            raise BadRow(f'has "{key}", which would do nothing. Rename it to "{meant}".')
    if isinstance(row["check"], int | float):  # a spreadsheet's `true` or `1`
        row = row | {"check": msgspec.json.encode(row["check"]).decode()}
    try:
        task = msgspec.convert(row, WebTask)
    except msgspec.ValidationError as error:
        raise BadRow(f"is not a task ({error}). Correct it.") from None
    _ = task.steps
    return task


def locate(url: str, tables: list[Path], *, has_app: bool) -> str:
    """Return a row's address, a path of the app that starts with a slash, or a file's address."""
    url = url.strip()
    if is_web_address(url):
        if not origin_of(url.replace(PORT, "1")):
            raise BadRow(f"has the url {url!r}, which is no address. Correct it.")
        return url
    if has_app and url.startswith("/"):
        return url
    parts = _PAGE_AND_REST.fullmatch(url)
    assert parts is not None
    page, rest = parts.groups()
    names = [(url, ""), (page, rest), (unquote(page.removeprefix("file://")), rest)]
    for folder in tables:
        for name, after in names:
            if file := _page_in(folder, name):
                return address_of_file(file) + after
    raise BadRow(
        f"has the url {url!r}, which is no file in {tables[0]}. Correct it, or start an address "
        "with http:// or https://."
    )


def _page_in(folder: Path, name: str) -> Path | None:
    try:
        path = (folder / name).resolve()
        return next((one for one in (path, path / "index.html") if one.is_file()), None)
    except (OSError, ValueError):
        return None


def _to_action(command: str) -> Action:
    verb, _, rest = command.partition(" ")
    match verb.lower():
        case "click" | "type" as kind if rest:
            return Action(kind, text=rest)
        case "press" if rest:
            return Action("hotkey", keys=tuple(rest.split("+")))
        case "scroll" if rest in ("up", "down"):
            return Action("scroll", direction=rest)
    raise BadRow(f"has {command!r} in its solution. Write one command a line: {_COMMANDS}.")
