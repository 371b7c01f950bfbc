"""DART-GUI's trajectories, as the steps that this run would have taken."""

from pathlib import Path

import msgspec

from dart.agents import Agent, as_shown, create_agent
from dart.agents._unsampled import unsampled_step
from dart.config import Config, ConfigError
from dart.records import Observation, Step
from dart.store import RunFolder
from dart.store.trajectories import MESSAGES, Outline, read_exchanges, read_png


def recordings_agent(source: Path, config: Config) -> Agent:
    """The agent that makes the prompts of the trajectories in `source`."""
    if config.uses_gateway:
        raise ConfigError(
            f"{source}: is no run of dart's, and only dart's own agents can replay DART-GUI's "
            "trajectories. Name the folder of an earlier run."
        )
    return create_agent(config)


def replay(
    folder: Path, outline: Outline, agent: Agent, blobs: RunFolder, config: Config
) -> list[Step]:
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
    return history
