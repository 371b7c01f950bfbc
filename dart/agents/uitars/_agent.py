"""The prompt that UI-TARS-1.5 was trained on."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dart.agents._history import WINDOW_SETTINGS, HistoryWindow
from dart.agents._reasoning import without_reasoning
from dart.agents._resizing import Resizing, screen_size
from dart.agents.uitars._actions import is_garbled, read_actions, write_call
from dart.config import Config, Needs
from dart.records import Action, Image, Message, Observation, Step

_SYSTEM = Message("system", ("You are a helpful assistant.",))
_CALL_USER = "call_user() # Use this when the task cannot be done.\n"
_BARE_POINT = re.compile(r"((?:start|end)_box=')(\([0-9]+,[0-9]+\))'")


def with_box_markers(reply: str) -> str:
    """Put back the special tokens around each point, which the server left out of the text."""
    return _BARE_POINT.sub(r"\1<|box_start|>\2<|box_end|>'", reply)


@Needs(
    screenshots=True,
    image_settings=Resizing.image_settings,
    training_reply=with_box_markers,
    options=(),
    reads=[*WINDOW_SETTINGS, "agent.max_texts", "agent.language", "agent.offer_call_user"],
)
class UiTars:
    """Thinks, then acts, with points in the pixels of the resized screenshot."""

    def __init__(self, config: Config) -> None:
        self._settings = config.agent
        self._max_pixels = config.policy.max_pixels
        self._window = HistoryWindow(config)
        template = Path(__file__).with_name("prompt.txt").read_text("utf-8")  # see NOTICE
        if config.agent.offer_call_user:
            template = template.replace("\n## Note", f"{_CALL_USER}\n## Note")
        self._template = template

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        """Show the task, the last `agent.max_texts` replies and the window's screenshots."""
        if screenshot is None:
            raise ValueError("the uitars agent needs screenshots, and the environment gave none")
        task = self._template.format(
            language=self._settings.language, instruction=observation.instruction
        )
        screenshots = [*(step.screenshot for step in history), screenshot]
        first_screenshot = self._window.start(history)
        first_reply = self._first_reply(history, first_screenshot)
        opening = (task, screenshots[0]) if screenshots[0] and first_screenshot == 0 else (task,)
        messages = [_SYSTEM, Message("user", opening)]
        for number, step in enumerate(history):
            if number >= first_reply:
                messages.append(Message("assistant", (with_box_markers(step.reply),)))
            result = screenshots[number + 1]
            if result and number + 1 >= first_screenshot:
                messages.append(Message("user", (result,)))
        return messages

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        """Read the calls after `Action:`, outside the reasoning."""
        read = partial(read_actions, screen=screen_size(observation), max_pixels=self._max_pixels)
        return read(without_reasoning(reply, read))

    def reply_for(self, action: Action, observation: Observation) -> str | None:
        """Return a reply, with no thought, that does the action."""
        call = write_call(action, screen_size(observation), self._max_pixels)
        return call and f"Action: {call}"

    def is_garbled(self, reply: str) -> bool:
        """Tell whether this reply ends the episode under `osworld.upstream_rules`."""
        return is_garbled(reply)

    def _first_reply(self, history: Sequence[Step], first_screenshot: int) -> int:
        """The index of the oldest reply that is shown. It is negative while all are."""
        if first_screenshot == 0:
            return len(history) - self._settings.max_texts
        # Replies are dropped at the same steps as screenshots, so that prompts share their start.
        last_step_in_window = first_screenshot + self._settings.max_images - 1
        return last_step_in_window - self._settings.max_texts
