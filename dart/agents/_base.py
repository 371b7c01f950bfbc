"""What the runner asks of an agent. An agent keeps no state, so one serves every episode."""

from collections.abc import Sequence
from typing import Protocol

from dart.config import AgentConfig
from dart.records import Action, Image, Message, Observation, Step


class Agent(Protocol):
    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        """It may name this screenshot and those of the previous prompt."""

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        """Empty if the reply holds no action. It must not raise."""


def first_shown(history: Sequence[Step], settings: AgentConfig) -> int:
    """The number of the prompt's oldest observation. Negative while the window has room."""
    excess = len(history) + 1 - settings.max_images
    return excess + -excess % settings.drop_images if excess > 0 else excess


def images_in(prompt: Sequence[Message]) -> list[Image]:
    return [part for message in prompt for part in message.parts if isinstance(part, Image)]
