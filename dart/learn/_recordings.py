"""DART-GUI's trajectories, as the steps that this run would have taken."""

from pathlib import Path

import msgspec

from dart.agents import Agent, as_shown
from dart.config import Config
from dart.records import Message, Observation, Step
from dart.store import RunFolder
from dart.store.trajectories import MESSAGES, Outline, read_exchanges, read_png

Turns = list[tuple[list[Message], str]]
"""Each step's prompt and reply."""


def replay(folder: Path, outline: Outline, agent: Agent, blobs: RunFolder, config: Config) -> Turns:
    """Read a trajectory's replies, each with the prompt that this run's agent would have sent."""
    history: list[Step] = []
    exchanges = read_exchanges(folder / MESSAGES)[0]
    for image_name, reply in exchanges:
        png = read_png(folder, image_name)
        observation = as_shown(config, Observation(outline.instruction, screenshot=png))
        screenshot = blobs.save_image(observation.screenshot or png)
        step = unsampled_step(agent.prompt(observation, screenshot, history), reply)
        actions = agent.parse(reply, observation)
        history.append(msgspec.structs.replace(step, screenshot=screenshot, actions=actions))
    return [(step.prompt, step.reply) for step in history]


def unsampled_step(prompt: list[Message], reply: str) -> Step:
    """Make a step that no server sampled, to stand in an agent's history."""
    return Step(
        prompt=prompt,
        reply=reply,
        policy_version=0,
        token_ids=[],
        logprobs=[],
        prompt_token_ids=[],
        finish_reason="stop",
        started_at=0,
        ended_at=0,
    )
