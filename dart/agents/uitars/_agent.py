"""The prompt and its history window."""

import re
from collections.abc import Sequence
from pathlib import Path

from dart._support.images import png_size, resized
from dart.agents._base import first_shown
from dart.agents.uitars._actions import needs_point, to_action
from dart.agents.uitars._calls import find_calls
from dart.config import Config
from dart.records import Action, Image, Message, Observation, Step

_SYSTEM = Message("system", ("You are a helpful assistant.",))
_CALL_USER = "call_user() # Use this when the task cannot be done.\n"
_BARE_POINT = re.compile(r"((?:start|end)_box=')(\([0-9]+,[0-9]+\))'")


def with_box_markers(reply: str) -> str:
    """The model wrote these special tokens, and the server left them out of the text."""
    return _BARE_POINT.sub(r"\1<|box_start|>\2<|box_end|>'", reply)


def read_actions(reply: str, screen: tuple[int, int], max_pixels: int) -> list[Action]:
    seen = resized(*screen, max_pixels)
    scale = screen[0] / seen[0], screen[1] / seen[1]
    return [action for call in find_calls(reply) or () if (action := to_action(call, scale))]


class UiTars:
    def __init__(self, config: Config) -> None:
        self._settings = config.agent
        self._max_pixels = config.policy.max_pixels
        template = Path(__file__).with_name("prompt.txt").read_text("utf-8")  # see NOTICE
        if config.agent.offer_call_user:
            template = template.replace("\n## Note", f"{_CALL_USER}\n## Note")
        self._template = template

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        if screenshot is None:
            raise ValueError("the uitars agent needs screenshots, and the environment gave none")
        task = self._template.format(
            language=self._settings.language, instruction=observation.instruction
        )
        shots = [*(step.screenshot for step in history), screenshot]
        first_shot = first_shown(history, self._settings)
        # Replies are dropped at the same steps as images, or the start would change in between.
        first_reply = first_shot + self._settings.max_images - 1 - self._settings.max_texts
        opening = (task, shots[0]) if shots[0] and first_shot <= 0 else (task,)
        messages = [_SYSTEM, Message("user", opening)]
        for number, (step, after) in enumerate(zip(history, shots[1:], strict=True)):
            if number >= first_reply:
                messages.append(Message("assistant", (with_box_markers(step.reply),)))
            if after and number + 1 >= first_shot:
                messages.append(Message("user", (after,)))
        return messages

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        size = png_size(observation.screenshot or b"")
        assert size is not None
        return read_actions(reply, size, self._max_pixels)

    def is_garbled(self, reply: str) -> bool:
        calls = find_calls(reply)
        return calls is None or any(needs_point(c) and not to_action(c, (1, 1)) for c in calls)
