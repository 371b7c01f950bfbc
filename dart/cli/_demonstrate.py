"""`dart demonstrate`."""

import os
from collections import Counter
from pathlib import Path

import anyio
import msgspec

from dart import app
from dart._support.files import replace_when_whole
from dart.actors import Fault
from dart.cli._exit import FINISHED, INTERRUPTED
from dart.cli._signals import until_signalled
from dart.cli._terminal import Lines
from dart.config import Config, ConfigError, load_config, public_settings
from dart.records import Episode
from dart.report import printable
from dart.report._chat import Chats
from dart.store import RunFolder

_FILE = "demonstrations.jsonl"


def demonstrate(config_file: Path, overrides: list[str], out: Path, episodes: int | None) -> int:
    config = load_config(config_file, overrides)
    folder = out.absolute()
    if episodes is not None and episodes < 1:
        raise ConfigError("--episodes must be at least 1. Correct it.")
    if folder.is_file() or (folder / _FILE).exists() or (folder / "run.json").exists():
        raise ConfigError(f"{out}: is in use. Choose another folder for --out.")

    async def play() -> list[Episode]:
        return await app.demonstrate(config, folder, episodes, Lines())

    played = anyio.run(until_signalled, play, Lines(), **app.backend_options(config))
    if played is None:
        return INTERRUPTED
    _write(config, played, folder)
    return FINISHED


def _write(config: Config, played: list[Episode], folder: Path) -> None:
    chats = Chats(RunFolder(folder), public_settings(config))
    rows = []
    unsolved = Counter[str]()
    for episode in played:
        steps = list(chats.rows(episode))
        rows += steps
        if not steps:
            unsolved[episode.task_id] += 1
    if not rows:
        raise Fault(
            "no episode was solved. `dart doctor --tasks` shows which tasks have solutions."
        )
    with replace_when_whole(folder / _FILE) as file:
        for row in rows:
            if "images" in row:  # so that the folder can be moved
                row["images"] = [os.path.relpath(image, folder) for image in row["images"]]
            file.write(msgspec.json.encode(row) + b"\n")
    if unsolved:
        print(printable(f"Left out {unsolved.total()} unsolved episodes of {', '.join(unsolved)}."))
    solved = len(played) - unsolved.total()
    print(f"Wrote {len(rows)} steps of {solved} episodes to {folder / _FILE}, for warmup.data.")
