"""An agent for small models: a short prompt, and one command on one line in reply."""

import re
from collections.abc import Sequence

from dart._support.images import Point
from dart._support.reasoning import split_reasoning
from dart.agents._history import WINDOW_SETTINGS, HistoryWindow
from dart.agents._keys import parse_keys
from dart.agents._parsers import parse_point
from dart.agents._reasoning import without_reasoning
from dart.config import SYSTEM_PROMPT_OPTIONS, Config, Needs, needs_of, system_prompt_of
from dart.records import Action, Element, Image, Message, Observation, Step

_COMMANDS = "click {0}, type TEXT, press KEY, scroll up, scroll down or drag {0} to {0}"
_VERBS = ("click", "type", "press", "scroll", "drag")
_EXAMPLE_TASK = "Task: Choose teal and click Send."
_EXAMPLE = (
    Message("user", (f"Elements: red | teal | Send\n{_EXAMPLE_TASK}",)),
    Message("assistant", ("click teal",)),
    Message("user", (f"Elements: red | teal (selected) | Send\n{_EXAMPLE_TASK}",)),
    Message("assistant", ("click Send",)),
)


@Needs(options=SYSTEM_PROMPT_OPTIONS, reads=[*WINDOW_SETTINGS, "agent.page_text"])
class PlainAgent:
    """Names the elements in text, or shows the screenshot, and reads one command in reply."""

    def __init__(self, config: Config) -> None:
        self._shows_page_text = config.agent.page_text
        # It also stands in for the user's own agent, whose options mean something else.
        self._users_prompt = "" if config.uses_gateway else system_prompt_of(config)
        self._window = HistoryWindow(config)
        self._offers_done = needs_of(config).never_ends

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        """List the commands, give an example, and show the window's steps and the observation."""
        commands = _COMMANDS.format("X,Y" if screenshot else "ELEMENT")
        ending = " Reply done once the task is done." if self._offers_done else ""
        system = self._users_prompt or f"Reply with one command: {commands}.{ending}"
        messages = [Message("system", (system,))]
        if not screenshot:
            messages += _EXAMPLE
        for step in self._window.steps(history):
            if step.actions:  # a small model would imitate its own babble
                messages += [step.prompt[-1], Message("assistant", (_command_in(step.reply),))]
        text = self._describe(observation, list_elements=not screenshot)
        return [*messages, Message("user", (screenshot, text) if screenshot else (text,))]

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        """Read the command on the first line after the reasoning."""
        verb, _, rest = _command_in(reply).partition(" ")
        elements = _by_name(observation)
        match verb.lower():
            case "click" if point := _locate(rest, elements):
                return [Action("click", *point)]
            case "type" if rest:
                return [Action("type", text=rest)]
            case "press" if re.fullmatch(r"\w+(\+\w+){0,3}", rest):
                return [Action("hotkey", keys=tuple(rest.split("+")))]
            case "press" if keys := _spelled_keys(rest):
                return [Action("hotkey", keys=keys)]
            case "scroll" if rest.lower() in ("up", "down", "left", "right"):
                return [Action("scroll", direction=rest.lower())]
            case "drag":
                return _parse_drag(rest, elements)
            case "done" | "done." if self._offers_done:
                return [Action("finished")]
        return []

    def reply_for(self, action: Action, observation: Observation) -> str | None:
        """Return the command that does the action, if there is one."""
        match action.kind:
            case "click":
                return f"click {_name_at(action, observation)}"
            case "drag":
                end = _name_at(Action("click", action.to_x, action.to_y), observation)
                return f"drag {_name_at(action, observation)} to {end}"
            case "type" if action.text and "\n" not in action.text:
                return f"type {action.text}"
            case "hotkey":
                return f"press {'+'.join(action.keys)}"
            case "scroll":
                return f"scroll {action.direction}"
            case "finished" if self._offers_done:
                return "done"
        return None

    def _describe(self, observation: Observation, *, list_elements: bool) -> str:
        lines = []
        if observation.text and self._shows_page_text:
            lines.append(f"Page: {observation.text}")
        if list_elements:
            listed = [
                f"{name} ({element.state})" if element.state else name
                for name, element in _by_name(observation).items()
            ]
            lines.append(f"Elements: {' | '.join(listed)}")
        lines.append(f"Task: {observation.instruction}")
        return "\n".join(lines)


def _command_in(reply: str) -> str:
    """Return the first line after the reasoning."""
    line = _first_line(split_reasoning(reply)[1])
    if line.partition(" ")[0].lower() in _VERBS:
        return line
    return _first_line(without_reasoning(reply, _read_typing))


def _read_typing(text: str) -> list[Action]:
    """Read only `type`, the one command whose text may hold any tag."""
    verb, _, rest = _first_line(text).partition(" ")
    return [Action("type", text=rest)] if verb.lower() == "type" else []


def _spelled_keys(text: str) -> tuple[str, ...]:
    """Read `page down` or `ctrl + c`. Words that nothing joins are a sentence, and no keys."""
    keys = parse_keys(text)
    joints = len(re.findall(r"\w ?[+-] ?\S", text))
    return keys if len(keys) <= min(joints + 1, 4) else ()


def _parse_drag(text: str, elements: dict[str, Element]) -> list[Action]:
    """A label may itself hold " to ", so each one is tried as the divider."""
    for divider in re.finditer(" to ", text):
        start = _locate(text[: divider.start()], elements)
        end = _locate(text[divider.end() :], elements)
        if start and end:
            return [Action("drag", *start, *end)]
    return []


def _first_line(reply: str) -> str:
    return reply.strip().partition("\n")[0].rstrip()


def _by_name(observation: Observation) -> dict[str, Element]:
    """Elements that share a label are numbered from the second on."""
    named: dict[str, Element] = {}
    for element in observation.elements:
        name = element.label
        number = 1
        while name in named:
            number += 1
            name = f"{element.label} #{number}"
        named[name] = element
    return named


def _name_at(action: Action, observation: Observation) -> str:
    """Return the label of the element at the action's point, or for a screenshot the point."""
    if not observation.screenshot:
        for name, element in _by_name(observation).items():
            if (element.x, element.y) == (action.x, action.y):
                return name
    return f"{action.x:.0f},{action.y:.0f}"


def _locate(text: str, elements: dict[str, Element]) -> Point | None:
    for name in (text, text.strip("\"' ")):
        if element := elements.get(name):
            return element.x, element.y
    return parse_point(text)
