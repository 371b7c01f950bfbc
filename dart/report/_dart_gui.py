"""Scored episodes as DART-GUI's trajectory folders."""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import anyio
import msgspec

from dart.agents.uitars import with_box_markers
from dart.config import ConfigError, stored_needs
from dart.records import Episode, Image, Message, Task
from dart.store import Reader, RunFolder


async def export_dart_gui(reader: Reader, out: Path) -> int:
    """Gives the number of folders. Each appears whole, and those already there are kept.

    Faults are left out, since the format could only show them as rewards. So are pruned episodes.
    """
    if reader.folder.owns(out):
        raise ConfigError(f"{out}: is one of the run's own folders. Choose another --out.")
    tasks = await reader.tasks()
    off_screen = stored_needs(await reader.settings()).off_screen
    count = 0
    pruned = 0
    incomplete: dict[str, FileNotFoundError] = {}

    def write(episode: Episode) -> None:
        nonlocal count, pruned
        if episode.outcome != "scored":
            return
        # Upstream's trainer takes the task's id from before the first underscore.
        task_id = re.sub(r"[^A-Za-z0-9-]", "-", episode.task_id)[:128]
        target = out / f"{task_id}_trace-{episode.id[:12]}-{int(episode.started_at)}"
        if not target.exists():
            if episode.pruned:
                pruned += 1
                return
            task = tasks[episode.task_id]
            with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
                (folder := Path(scratch, "episode")).mkdir()
                try:
                    _write_folder(folder, episode, task, reader.folder, off_screen)
                except FileNotFoundError as error:
                    incomplete[episode.id] = error
                    return
                folder.rename(target)
        count += 1

    try:
        await anyio.Path(out).mkdir(parents=True, exist_ok=True)
        await reader.each_episode(write)
        for id, missing in incomplete.items():  # a live run may have pruned it meanwhile
            if not (await reader.episode(id)).pruned:
                raise missing
    except OSError as error:
        raise ConfigError(
            f"{error.filename or out}: {error.strerror}. --out must be a folder that can be "
            "written, and the run's screenshots must be there."
        ) from None
    if pruned := pruned + len(incomplete):
        print(f"Left out {pruned} episodes that store.keep_gib has pruned.", file=sys.stderr)
    return count


def _write_folder(
    folder: Path, episode: Episode, task: Task, run: RunFolder, off_screen: str | None
) -> None:
    messages: list[dict[str, object]] = []
    for number, step in enumerate(episode.steps):
        image = f"image_{number:04d}.png"
        if step.screenshot:
            shutil.copyfile(run.image_path(step.screenshot.sha256), folder / image)
        messages += [_message(one, image) for one in (step.prompt[-1:] if number else step.prompt)]
        messages.append(_message(Message("assistant", (with_box_markers(step.reply),)), image))
    basics = {"id": task.id, "instruction": episode.instruction}
    basics_and_task = basics | {"raw": {"task_type": "", "task_id": task.id}} | task.data
    basics_and_task["dart_split"] = episode.split
    # The replies alone do not say where a click went, which depends on the agent and its settings.
    basics_and_task["dart_actions"] = msgspec.to_builtins([step.actions for step in episode.steps])
    basics_and_task["dart_off_screen"] = off_screen
    for name, content in (("task_config", basics_and_task), ("final_messages", messages)):
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2), "utf-8")
    for name in ("reward", "reward_from_env"):
        (folder / f"{name}.txt").write_text(str(episode.reward), "utf-8")


def _message(message: Message, image: str) -> dict[str, object]:
    if message.role == "system":
        return {"role": "system", "content": message.parts[0]}
    parts = [
        {"type": "image_url", "image_url": image}
        if isinstance(part, Image)
        else {"type": "text", "text": part}
        for part in message.parts
    ]
    return {"role": message.role, "content": parts}
