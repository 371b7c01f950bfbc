"""The agent that UI-TARS-1.5 was trained as."""

from dart.agents.uitars._actions import read_actions
from dart.agents.uitars._agent import UiTars, with_box_markers

__all__ = ["UiTars", "read_actions", "with_box_markers"]
