"""An agent with no action format: its whole reply is the text that the environment gets."""

from collections.abc import Sequence

from dart._support.reasoning import split_reasoning
from dart.agents._history import WINDOW_SETTINGS, HistoryWindow
from dart.config import SYSTEM_PROMPT_OPTIONS, Config, Needs, system_prompt_of
from dart.records import Action, Image, Message, Observation, Step


@Needs(options=SYSTEM_PROMPT_OPTIONS, reads=WINDOW_SETTINGS)
class Verbatim:
    """Shows the instruction and the observations, and types each reply as it is."""

    def __init__(self, config: Config) -> None:
        self._users_prompt = system_prompt_of(config)
        self._window = HistoryWindow(config)

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        """The instruction is the system message, and each observation is a turn."""
        lines = [self._users_prompt, observation.instruction]
        if observation.elements:
            labels = ", ".join(element.label for element in observation.elements)
            lines.append(f"Reply with one of: {labels}")
        system = Message("system", ("\n".join(filter(None, lines)),))
        parts = (screenshot, observation.text) if screenshot else (observation.text,)
        return [system, *self._window.messages(history), Message("user", parts)]

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        """Type what follows the reasoning."""
        text = split_reasoning(reply)[1].strip()
        return [Action("type", text=text)] if text else []

    def reply_for(self, action: Action, observation: Observation) -> str | None:
        """Return a reply that does the action, if there is one."""
        return action.text if action.kind == "type" else None
