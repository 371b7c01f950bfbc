"""Demonstrations from played episodes. Only the sound steps of training successes count."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from dart._support.runtime import runtime
from dart.agents import images_in
from dart.agents._validity import is_valid_step
from dart.config import ConfigError
from dart.learn._demonstrations import copy_images, demonstration_of, require_same_meaning
from dart.learn._recordings import recordings_agent, replay
from dart.learn.warmup._collection import Collected
from dart.records import SUCCESS, Episode, Step
from dart.store import open_for_reading
from dart.store.trajectories import find_folders, read_outline

_JSON_IN_PARQUET = ("prompt", "sent_prompt", "tools")


async def take_run(path: Path, into: Collected) -> None:
    """Take an earlier run's successes, as that run counts them."""
    async with open_for_reading(path) as reader:
        await require_same_meaning(reader, into.config, "warmup.data")
        for episode_id, task_id in sorted(await reader.successes()):
            if not into.admits_task(task_id):
                continue
            episode = await reader.episode(episode_id)
            if episode.pruned:
                into.left_out["episodes that store.keep_gib has pruned"] += 1
                continue
            try:
                await runtime().on_disk(
                    partial(copy_images, episode.steps, reader.folder, into.folder)
                )
            except FileNotFoundError as error:
                into.problems.append(f"{error.filename}: is missing. Restore it.")
                continue
            take_steps(episode.steps, f"{path}#{episode_id}", into)


async def take_trajectories(path: Path, into: Collected) -> None:
    """Take DART-GUI's successes, each with the prompts that this run's agent would have sent."""
    config = into.config
    agent = recordings_agent(path, config)
    for folder in await runtime().on_disk(partial(find_folders, path)):
        try:
            outline = await runtime().on_disk(partial(read_outline, folder))
            if outline.is_evaluation:
                into.left_out["episodes of evaluations"] += 1
            elif outline.reward < SUCCESS:
                into.left_out["episodes that did not succeed"] += 1
            elif into.admits_task(outline.task_id, f"{outline.domain}/{outline.task_id}"):
                read_steps = partial(replay, folder, outline, agent, into.folder, config)
                take_steps(await runtime().on_disk(read_steps), str(folder), into)
        except ConfigError as error:
            into.problems.append(str(error))


def take_attempt(row: dict[str, Any], place: str, into: Collected) -> None:
    """Take a row of `dart export`, if it is a success by this run's `rollout.success_at`."""
    try:
        episode = msgspec.convert(_without_nulls(_with_parsed_steps(row)), Episode)
    except (msgspec.MsgspecError, TypeError, AttributeError) as error:
        raise ConfigError(f"{place}: is not as dart exports it ({error}). Export again.") from None
    if episode.split != "train":
        into.left_out["episodes of evaluations"] += 1
    elif any(images_in(step.prompt) for step in episode.steps):
        raise ConfigError(
            f"{place}: names screenshots, which this export does not hold. Give warmup.data the "
            "run's folder, or export with --successes."
        )
    elif into.admits_task(episode.task_id):
        take_if_success(episode, place, into)


def take_if_success(episode: Episode, source: str, into: Collected) -> None:
    """Take an episode whose images are in the run's folder already."""
    if episode.reward is not None and episode.reward >= into.config.rollout.success_at:
        take_steps(episode.steps, source, into)
    else:
        into.left_out["episodes that did not succeed"] += 1


def take_steps(steps: Sequence[Step], source: str, into: Collected) -> None:
    """Take a success's steps, except those that it succeeded in spite of."""
    for step in steps:
        if step.finish_reason == "length":
            into.left_out["replies that the token limit cut short"] += 1
        elif not is_valid_step(step, uses_gateway=into.config.uses_gateway):
            into.left_out["invalid replies"] += 1
        else:
            into.add(demonstration_of(step, into.config, source))


def _with_parsed_steps(row: dict[str, Any]) -> dict[str, Any]:
    """Parquet has some fields as JSON text, and others in shapes that no demonstration needs."""
    steps = [
        step | {name: _parsed(step.get(name)) for name in _JSON_IN_PARQUET} for step in row["steps"]
    ]
    return row | {"steps": steps, "fault": None, "marks": None, "scores": None}


def _parsed(value: object) -> object:
    return msgspec.json.decode(value) if isinstance(value, str) else value


def _without_nulls(episode: dict[str, Any]) -> dict[str, Any]:
    """Parquet has null for a key that an action lacks."""

    def present(record: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in record.items() if value is not None}

    steps = [
        present(step) | {"actions": [*map(present, step.get("actions") or [])]}
        for step in episode["steps"]
    ]
    return present(episode) | {"steps": steps}
