"""An agent for small models: a short prompt, and one command on one line in reply."""

import re
from collections.abc import Sequence

from dart._support.images import Point
from dart.agents._base import first_shown
from dart.config import AgentConfig
from dart.records import Action, Element, Image, Message, Observation, Step

_COMMANDS = "click {0}, type TEXT, press KEY, scroll up, scroll down or drag {0} to {0}"
_EXAMPLE_TASK = "Task: Choose teal and click Send."
_EXAMPLE = (
    Message("user", (f"Elements: red | teal | Send\n{_EXAMPLE_TASK}",)),
    Message("assistant", ("click teal",)),
    Message("user", (f"Elements: red | teal (selected) | Send\n{_EXAMPLE_TASK}",)),
    Message("assistant", ("click Send",)),
)
_POINT = re.compile(r"\(?([0-9]{1,5})(?:, ?| )([0-9]{1,5})\)?")


class PlainAgent:
    def __init__(self, settings: AgentConfig) -> None:
        self._settings = settings

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        lines = []
        if observation.text and self._settings.page_text:
            lines.append(f"Page: {observation.text}")
        if not screenshot:
            listed = [
                f"{name} ({element.state})" if element.state else name
                for name, element in _by_name(observation).items()
            ]
            lines.append(f"Elements: {' | '.join(listed)}")
        lines.append(f"Task: {observation.instruction}")
        commands = _COMMANDS.format("X,Y" if screenshot else "ELEMENT")
        messages = [Message("system", (f"Reply with one command: {commands}.",))]
        messages += () if screenshot else _EXAMPLE
        for step in history[max(first_shown(history, self._settings), 0) :]:
            if step.actions:  # a small model would imitate its own babble
                messages += [step.prompt[-1], Message("assistant", (_first_line(step.reply),))]
        text = "\n".join(lines)
        return [*messages, Message("user", (screenshot, text) if screenshot else (text,))]

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        verb, _, rest = _first_line(reply).partition(" ")
        elements = _by_name(observation)
        match verb.lower():
            case "click" if point := _locate(rest, elements):
                return [Action("click", *point)]
            case "type" if rest:
                return [Action("type", text=rest)]
            case "press" if re.fullmatch(r"\w+(\+\w+){0,3}", rest):
                return [Action("hotkey", keys=tuple(rest.split("+")))]
            case "scroll" if rest.lower() in ("up", "down", "left", "right"):
                return [Action("scroll", direction=rest.lower())]
            case "drag":
                for word in re.finditer(" to ", rest):
                    start = _locate(rest[: word.start()], elements)
                    if start and (end := _locate(rest[word.end() :], elements)):
                        return [Action("drag", *start, *end)]
        return []


def _first_line(reply: str) -> str:
    return reply.strip().partition("\n")[0].rstrip()


def _by_name(observation: Observation) -> dict[str, Element]:
    """Elements that share a label are numbered from the second on."""
    named: dict[str, Element] = {}
    for element in observation.elements:
        name, number = element.label, 1
        while name in named:
            number += 1
            name = f"{element.label} #{number}"
        named[name] = element
    return named


def _locate(text: str, elements: dict[str, Element]) -> Point | None:
    for name in (text, text.strip("\"' ")):
        if element := elements.get(name):
            return element.x, element.y
    return parse_point(text)


def parse_point(text: str) -> Point | None:
    if point := _POINT.fullmatch(text):
        return int(point[1]), int(point[2])
    return None
