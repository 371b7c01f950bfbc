"""What dart asks of an agent that acts in an environment."""

from collections.abc import Sequence
from typing import Protocol

from dart.records import Action, Image, Message, Observation, Step


class Agent(Protocol):
    """Writes the model's prompts and parses its replies. Name yours in `agent.kind`.

    dart makes one instance from the config and uses it for every episode, so it must keep no state.

    To learn from the tasks' solutions, it also needs `reply_for(action, observation)`, the reverse
    of `parse`. That returns the reply which does the action, or None if there is none.
    """

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        """Return the next prompt. `history` holds the episode's earlier steps.

        A message's parts may include `screenshot`, and any image of the previous prompt.
        """

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        """Return the reply's actions, or an empty list if it cannot be read.

        Whatever it raises is a fault, so no reply may make it raise.
        """


def images_in(prompt: Sequence[Message]) -> list[Image]:
    """Return the images that a prompt shows, in order."""
    return [part for message in prompt for part in message.parts if isinstance(part, Image)]
