"""The `calculator` preset: an agent on the `openai` client, with an MCP calculator over stdio."""

from dart.calculator._agent import agent
from dart.calculator._questions import questions
from dart.calculator._reward import reward

__all__ = ["agent", "questions", "reward"]
