"""The history rules: how an episode's turns so far become the messages of a prompt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from dart.records import Image, Message

_PLACEHOLDER = "(This screenshot is no longer shown.)"
_ACTION_LINE = re.compile(r"^Action:(.*)", re.MULTILINE)
_MAX_SUMMARY = 300


@dataclass(frozen=True)
class Turn:
    """What the model is shown at one step, and what it replied."""

    screenshot: Image | None
    """None once it has left the window."""
    feedback: str
    """Why the reply before was invalid, or what its shell commands printed. Mostly empty."""
    reply: Message | None = None
    """None for the current step."""


def sliding(task: str, turns: Sequence[Turn], first: int) -> list[Message]:
    """Show the turns from `first` on. The oldest holds the task, and a line for each before it."""
    opening = f"Task: {task}"
    if first:
        lines = [f"{number}. {_summary(turn)}" for number, turn in enumerate(turns[:first], 1)]
        opening += "\n\nEarlier steps:\n" + "\n".join(lines)
    messages = []
    for turn in turns[first:]:
        text = "\n\n".join(filter(None, [opening, turn.feedback]))
        messages += _exchange(turn, [turn.screenshot or _PLACEHOLDER, text])
        opening = ""
    return messages


def folding(task: str, turns: Sequence[Turn], *, task_first: bool) -> list[Message]:
    """Show the task in the first turn, and every later one as a tool's response.

    Qwen3.5's template drops the reasoning of all replies before the last real user message. A
    message inside `<tool_response>` is none, so each prompt extends the one before it.
    """
    messages = []
    for index, turn in enumerate(turns):
        screen = turn.screenshot or _PLACEHOLDER
        feedback = f"\n{turn.feedback}" if turn.feedback else ""
        if index:
            parts = ["<tool_response>\n", screen, feedback, "\n</tool_response>"]
        elif task_first:
            parts = [f"Task: {task}\n", screen, feedback]
        else:
            parts = [screen, f"\nTask: {task}", feedback]
        messages += _exchange(turn, parts)
    return messages


def feedback_in(message: Message) -> str:
    """Return the feedback that `folding` put after a turn's screenshot, with the task first."""
    after_screenshot = message.parts[2]
    assert isinstance(after_screenshot, str)
    return after_screenshot.removeprefix("\n")


def _exchange(turn: Turn, parts: Sequence[str | Image]) -> list[Message]:
    shown = Message("user", tuple(part for part in parts if part))
    return [shown, turn.reply] if turn.reply else [shown]


def _summary(turn: Turn) -> str:
    """Return the `Action:` line of a turn's reply, or else the reply on one line."""
    assert turn.reply is not None
    text = str(turn.reply.parts[0])
    line = _ACTION_LINE.search(text)
    return " ".join((line[1] if line else text).split())[:_MAX_SUMMARY]
