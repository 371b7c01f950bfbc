"""An agent that is shown nothing but the screen, and says where to click."""

from collections.abc import Sequence

from dart._support.reasoning import split_reasoning
from dart.agents._history import WINDOW_SETTINGS, HistoryWindow
from dart.agents._parsers import parse_point
from dart.config import Config, Needs
from dart.records import Action, Image, Message, Observation, Step

QUESTIONS = {
    "label": "Which button should be clicked? Answer with its label.",
    "point": "Where should be clicked? Answer with X,Y.",
}


@Needs(screenshots=True, options=(), reads=[*WINDOW_SETTINGS, "agent.click_by"])
class Clicker:
    """Asks for a button's label or for a point, as `agent.click_by` says."""

    def __init__(self, config: Config) -> None:
        self._click_by = config.agent.click_by
        self._window = HistoryWindow(config)

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        """Show the screenshots alone, so that the model has to read the task from them."""
        if screenshot is None:
            raise ValueError("the clicker needs screenshots, and the environment gave none")
        question = Message("user", (screenshot, QUESTIONS[self._click_by]))
        return [*self._window.messages(history), question]

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        """Read one click from the first line after the reasoning."""
        _, rest = split_reasoning(reply)
        first_line = rest.strip().partition("\n")[0]
        answer = first_line.strip(" .\"'")
        if self._click_by == "point":
            point = parse_point(answer)
            return [Action("click", *point)] if point else []
        for normalize in (str, str.casefold):  # exact first: a page may have "ok" and "Ok"
            for element in observation.elements:
                if normalize(element.label) == normalize(answer):
                    return [Action("click", element.x, element.y)]
        return []

    def reply_for(self, action: Action, observation: Observation) -> str | None:
        """Return the answer that makes a click. No other action has one."""
        if action.kind != "click":
            return None
        if self._click_by == "point":
            return f"{action.x:.0f},{action.y:.0f}"
        point = (action.x, action.y)
        return next((one.label for one in observation.elements if (one.x, one.y) == point), None)
