"""The three agents. They differ in their syntax, their history rule and their scroll unit."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dart.agents._action_calls import MAX_REPLY
from dart.agents._history import WINDOW_SETTINGS, HistoryWindow
from dart.agents._reasoning import without_reasoning
from dart.agents._resizing import screen_size
from dart.agents.computer_use import _prompts, _pyautogui, _tool, _writing
from dart.agents.computer_use._json_calls import find_json_calls
from dart.agents.computer_use._options import (
    OPTION_NAMES,
    ScrollUnit,
    option_conflicts,
    read_options,
)
from dart.agents.computer_use._python_calls import find_python_calls
from dart.agents.computer_use._screen import Size, extent, in_model_units, leaves_the_screen, place
from dart.agents.computer_use._turns import Turn, feedback_in, folding, sliding
from dart.agents.computer_use._values import MAX_ACTIONS, Invalid
from dart.agents.computer_use._xml_calls import find_xml_calls
from dart.config import Config, Needs, system_prompt_of, uses_shell
from dart.records import Action, Image, Message, Observation, Step

_SPECIAL_TOKEN = re.compile(r"<(?=\|\w+\|>|/?tool_response>)")
_SLIDING = Needs(
    screenshots=True,
    image_multiple=lambda config: read_options(config).image_multiple,
    options=OPTION_NAMES,
    conflicts=option_conflicts,
    reads=WINDOW_SETTINGS,
    defaults={"policy.max_pixels": 13_107_200},
)


def _folding_needs(*, max_images: int, drop_images: int, shell: bool = False) -> Needs:
    """Return the needs of an agent that keeps old turns, without their screenshots."""
    defaults = {
        **_SLIDING.defaults,
        "agent.max_images": max_images,
        "agent.drop_images": drop_images,
        "agent.max_texts": 100,
        "policy.max_tokens": 2048,  # these models think first
    }
    reads = [*WINDOW_SETTINGS, "agent.max_texts"]
    return replace(_SLIDING, reads=reads, defaults=defaults, shell=shell)


class _ComputerUse(ABC):
    """Shows screenshots, and carries out either all of a reply's calls or none of them."""

    _default_scroll_unit: ScrollUnit = "notches"

    def __init__(self, config: Config) -> None:
        self._settings = config.agent
        self._max_pixels = config.policy.max_pixels
        self._options = read_options(config)
        self._scroll_unit = self._options.scroll_unit or self._default_scroll_unit
        self._users_prompt = system_prompt_of(config)
        self._has_shell = uses_shell(config)
        self._window = HistoryWindow(config)

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        """Show the system prompt, the task and the turns that the history rule keeps."""
        if screenshot is None:
            raise ValueError("the agent needs screenshots, and the environment gave none")
        edges = self._extent((screenshot.width, screenshot.height))
        system = Message("system", (self._users_prompt or self._own_prompt(edges),))
        first_screenshot = self._window.start(history)
        turns = []
        for index, step in enumerate(history):
            shown = step.screenshot if index >= first_screenshot else None
            said = without_reasoning(step.reply, self._read_or_nothing)
            reply = Message("assistant", (said,), reasoning=step.reasoning)
            turns.append(Turn(shown, self._feedback(history, index, observation), reply))
        turns.append(Turn(screenshot, self._feedback(history, len(history), observation)))
        return [system, *self._lay_out(observation.instruction, turns, first_screenshot)]

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        """Read the calls that follow the reasoning."""
        actions = self._after_reasoning(reply)
        edges = self._extent(screen_size(observation))
        return list(place(actions, observation, edges, self._scroll_unit))

    def clamps(self, reply: str, observation: Observation) -> bool:
        """Tell whether `parse` moves one of the reply's points onto the screen."""
        actions = self._after_reasoning(reply)
        edges = self._extent(screen_size(observation))
        return any(leaves_the_screen(action, edges) for action in actions)

    def reply_for(self, action: Action, observation: Observation) -> str | None:
        """Return a reply, with no reasoning, that does the action."""
        image = screen_size(observation)
        return self._write(in_model_units(action, image, self._extent(image), self._scroll_unit))

    @abstractmethod
    def _write(self, action: Action) -> str | None:
        """Return the reply for an action in the model's units."""

    @abstractmethod
    def _own_prompt(self, edges: Size) -> str:
        """Return the system prompt for a user who gives none."""

    @abstractmethod
    def _lay_out(self, task: str, turns: Sequence[Turn], first_screenshot: int) -> list[Message]:
        """Apply the history rule."""

    @abstractmethod
    def _actions_by_call(self, text: str) -> Iterable[list[Action]]:
        """Give each call's actions in the model's units, or raise `Invalid`."""

    def _read(self, text: str) -> list[Action]:
        if len(text) > MAX_REPLY:
            raise Invalid(f"It is longer than {MAX_REPLY} characters.")
        actions: list[Action] = []
        for more in self._actions_by_call(text):
            actions += more
            if len(actions) > MAX_ACTIONS:
                raise Invalid(f"It holds more than {MAX_ACTIONS} actions.")
        if not actions:
            raise Invalid("It holds no call in a <tool_call> block.")
        if not self._has_shell and any(action.kind == "shell" for action in actions):
            raise Invalid("There is no shell here, so <bash> cannot be used.")
        return actions

    def _read_or_nothing(self, text: str) -> list[Action]:
        try:
            return self._read(text)
        except Invalid:
            return []

    def _after_reasoning(self, reply: str) -> list[Action]:
        return self._read_or_nothing(without_reasoning(reply, self._read_or_nothing))

    def _feedback(self, history: Sequence[Step], index: int, observation: Observation) -> str:
        """Return what the turn `index` says about the reply before it."""
        if index == 0:
            return ""
        previous = history[index - 1]
        if any(action.kind == "shell" for action in previous.actions):
            if index < len(history):
                return feedback_in(history[index].prompt[-1])
            # Output that spells a token of the chat template must stay text.
            output = _SPECIAL_TOKEN.sub("< ", observation.shell_output)
            return f"The shell printed:\n{output}" if output else "The shell printed nothing."
        try:
            if not previous.actions:
                self._read(without_reasoning(previous.reply, self._read_or_nothing))
        except Invalid as problem:
            return f"Your last reply was invalid, and nothing was done. {problem}"
        return ""

    def _extent(self, image: Size) -> Size:
        return extent(self._options, image, self._max_pixels)

    def _recent(self, turns: Sequence[Turn], first_screenshot: int) -> Sequence[Turn]:
        """Keep to `agent.max_texts` replies. Turns go at a fold, when prompts change anyway."""
        most = self._settings.max_texts
        last_before_next_fold = first_screenshot + self._settings.max_images - 1
        first = last_before_next_fold - most
        if first > first_screenshot:  # there are fewer replies than the window has screenshots
            first = len(turns) - 1 - most
        return turns[max(first, 0) :]


@_SLIDING
class QwenJson(_ComputerUse):
    """Qwen3-VL's format: an `Action:` line, and a JSON call of `computer_use`."""

    _default_scroll_unit = "pixels"

    def _own_prompt(self, edges: Size) -> str:
        return _prompts.json_prompt(edges, self._scroll_unit)

    def _lay_out(self, task: str, turns: Sequence[Turn], first_screenshot: int) -> list[Message]:
        return sliding(task, turns, first_screenshot)

    def _actions_by_call(self, text: str) -> Iterable[list[Action]]:
        return map(_tool.to_actions, find_json_calls(text))

    def _write(self, action: Action) -> str | None:
        return _writing.json_reply(action)


@_folding_needs(max_images=20, drop_images=10)
class QwenXml(_ComputerUse):
    """Qwen3.5's format: reasoning, and XML calls of `computer_use`."""

    def _own_prompt(self, edges: Size) -> str:
        return _prompts.xml_prompt(edges, self._scroll_unit)

    def _lay_out(self, task: str, turns: Sequence[Turn], first_screenshot: int) -> list[Message]:
        return folding(task, self._recent(turns, first_screenshot), task_first=False)

    def _actions_by_call(self, text: str) -> Iterable[list[Action]]:
        return map(_tool.to_actions, find_xml_calls(text))

    def _write(self, action: Action) -> str | None:
        return _writing.xml_reply(action)


@_folding_needs(max_images=10, drop_images=8, shell=True)
class PyAutoGui(_ComputerUse):
    """MAI-Gym's format: reasoning, and blocks of pyautogui calls or of shell commands."""

    def _own_prompt(self, edges: Size) -> str:
        return _prompts.pyautogui_prompt(edges, self._scroll_unit, has_shell=self._has_shell)

    def _lay_out(self, task: str, turns: Sequence[Turn], first_screenshot: int) -> list[Message]:
        return folding(task, self._recent(turns, first_screenshot), task_first=True)

    def _actions_by_call(self, text: str) -> Iterable[list[Action]]:
        return map(_pyautogui.to_actions, find_python_calls(text))

    def _write(self, action: Action) -> str | None:
        return _writing.python_reply(action)
