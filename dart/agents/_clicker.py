"""An agent that is shown nothing but the screen, and says where to click."""

from collections.abc import Sequence

from dart.agents._base import first_shown
from dart.agents._plain import parse_point
from dart.config import AgentConfig
from dart.records import Action, Image, Message, Observation, Step

_QUESTIONS = {
    "label": "Which button should be clicked? Answer with its label.",
    "point": "Where should be clicked? Answer with X,Y.",
}


class Clicker:
    def __init__(self, settings: AgentConfig) -> None:
        self._settings = settings

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        if screenshot is None:
            raise ValueError("the clicker needs screenshots, and the environment gave none")
        messages = []
        for step in history[max(first_shown(history, self._settings), 0) :]:
            messages += [step.prompt[-1], Message("assistant", (step.reply.strip(),))]
        return [*messages, Message("user", (screenshot, _QUESTIONS[self._settings.click_by]))]

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        answer = reply.strip().partition("\n")[0].strip(" .\"'")
        if self._settings.click_by == "point":
            point = parse_point(answer)
            return [Action("click", *point)] if point else []
        for fold in (str, str.casefold):  # a page may have both "ok" and "Ok"
            for element in observation.elements:
                if fold(element.label) == fold(answer):
                    return [Action("click", element.x, element.y)]
        return []
