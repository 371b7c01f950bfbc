"""Agents turn an observation into a prompt, and a reply into actions.

The names in `__all__` are public: the `Agent` protocol, and the parts of dart's own agents.
"""

from dart._support.tool_calls import Call
from dart.agents._base import Agent
from dart.agents._base import images_in as images_in
from dart.agents._factory import create_agent as create_agent
from dart.agents._history import HistoryWindow
from dart.agents._parsers import parse_action_calls, parse_tool_calls
from dart.agents._resizing import Resizing
from dart.agents._shrinking import as_shown as as_shown
from dart.agents._shrinking import image_multiple as image_multiple
from dart.agents._shrinking import shrinking_for as shrinking_for

__all__ = ["Agent", "Call", "HistoryWindow", "Resizing", "parse_action_calls", "parse_tool_calls"]
