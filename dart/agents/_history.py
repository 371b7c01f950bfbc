"""Which of an episode's earlier steps a prompt still shows."""

import math
from collections.abc import Sequence

from dart.config import Config
from dart.records import Message, Step

WINDOW_SETTINGS = ("agent.max_images", "agent.drop_images")
"""What an agent with a `HistoryWindow` reads."""


class HistoryWindow:
    """The latest `agent.max_images` observations of an episode, counting the current one.

    When it is full, it drops `agent.drop_images` of them at once. Prompts then share their start
    for several steps, which the model server and the learner compute only once.
    """

    def __init__(self, config: Config) -> None:
        self._size = config.agent.max_images
        self._stride = config.agent.drop_images

    def start(self, history: Sequence[Step]) -> int:
        """Return the index in `history` of the oldest step that is still shown."""
        excess = max(len(history) + 1 - self._size, 0)
        return math.ceil(excess / self._stride) * self._stride

    def steps(self, history: Sequence[Step]) -> Sequence[Step]:
        """Return the earlier steps that are still shown, oldest first."""
        return history[self.start(history) :]

    def messages(self, history: Sequence[Step]) -> list[Message]:
        """Return the steps that are still shown as the turns of a chat.

        Each step gives the last message of its prompt, and then its reply.
        """
        messages = []
        for step in self.steps(history):
            messages.append(step.prompt[-1])
            messages.append(Message("assistant", (step.reply.strip(),)))
        return messages
