"""Reading DART-GUI's trajectory folders. Their `.pt` files are pickles, and are never opened."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from dart._support.images import MAX_PNG_MIB, png_flaw
from dart.config import ConfigError, read_text
from dart.records import Action

Document = TypeVar("Document")

MESSAGES = "final_messages.json"


class _Origin(Struct):
    task_type: str = ""
    task_id: str = ""


class _TaskFile(Struct):
    instruction: str
    id: str = ""
    raw: _Origin | None = None
    dart_split: str = "train"
    dart_actions: list[list[Action]] | None = None
    dart_off_screen: str | None = "clamped"  # as in OSWorld's VMs


class _Part(Struct):
    text: str = ""
    image_url: str = ""


class _Said(Struct):
    role: str
    content: str | list[_Part]


@dataclass(frozen=True)
class Outline:
    task_id: str
    domain: str
    instruction: str
    reward: float
    is_evaluation: bool
    actions: list[list[Action]] | None = None
    """Those of each step as they were sent, if dart exported the folder."""
    off_screen: str | None = "clamped"
    """What the environment did with a point off its screen."""


def find_folders(source: Path) -> list[Path]:
    """`source` is one trajectory, or holds them. An unfinished one has no messages yet."""
    files = [*source.glob(MESSAGES), *source.glob(f"*/{MESSAGES}")]
    return sorted(file.parent for file in files)


def read_outline(folder: Path) -> Outline:
    task = read_json(folder / "task_config.json", _TaskFile)
    try:
        reward = float(read_text(folder / "reward.txt", max_mib=1))
    except ValueError:
        reward = math.nan
    if not math.isfinite(reward):
        raise ConfigError(
            f"{folder / 'reward.txt'}: holds no number. Correct or remove the folder."
        )
    origin = task.raw or _Origin()
    task_id = origin.task_id or task.id
    is_evaluation = task.dart_split == "eval"
    sent = task.dart_actions, task.dart_off_screen
    return Outline(task_id, origin.task_type, task.instruction, reward, is_evaluation, *sent)


def read_exchanges(path: Path) -> tuple[list[tuple[str, str]], str]:
    """Each reply with the name of the screenshot that it answered, and one after them, if any."""
    exchanges = []
    shown = ""
    for said in read_json(path, list[_Said]):
        parts = [_Part(said.content)] if isinstance(said.content, str) else said.content
        shown = next((part.image_url for part in parts if part.image_url), shown)
        if said.role == "assistant":
            text = "".join(part.text for part in parts)
            exchanges.append((shown, re.sub(r"<\|box_(start|end)\|>", "", text)))
    if not (exchanges and exchanges[0][0]):
        raise ConfigError(f"{path}: holds no reply to a screenshot. Remove the folder.")
    return exchanges, "" if shown == exchanges[-1][0] else shown


def image_file(folder: Path, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise ConfigError(f"{folder / MESSAGES}: {name[:60]!r} is no plain file name. Correct it.")
    unpadded = folder / re.sub(r"_0+(?=[0-9])", "_", name)  # as older rollouters named them
    return unpadded if unpadded.exists() and not (folder / name).exists() else folder / name


def read_png(folder: Path, name: str) -> bytes:
    path = image_file(folder, name)
    try:
        with path.open("rb") as file:
            png = file.read(MAX_PNG_MIB * 2**20 + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read ({error.strerror}). Restore it.") from None
    if flaw := png_flaw(png):
        raise ConfigError(f"{path}: {flaw}. Restore it.")
    return png


def read_json(path: Path, kind: type[Document]) -> Document:
    try:
        return msgspec.json.decode(read_text(path, max_mib=16), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: is not as DART-GUI writes it ({error}). Correct it.") from None
