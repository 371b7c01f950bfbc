"""What dart asks of an agent that acts in an environment."""

from collections.abc import Sequence
from typing import Protocol

from dart.records import Action, Image, Message, Observation, Step


class Agent(Protocol):
    """Makes prompts and reads replies. It keeps no state, since one serves every episode.

    To learn from solutions, it also has `reply_for(action, observation)`: the reverse of `parse`,
    which gives None for an action that it cannot write.
    """

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        """Return the next prompt. It may show this screenshot and those of the previous prompt."""

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        """Return the reply's actions, or none if it cannot be read. It must not raise."""


def images_in(prompt: Sequence[Message]) -> list[Image]:
    """Return the images that a prompt shows, in order."""
    return [part for message in prompt for part in message.parts if isinstance(part, Image)]
