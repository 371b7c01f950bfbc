"""What every contender plays."""

from dataclasses import dataclass

STEPS, WINDOW, PROMPT_TOKENS, SCREENSHOT_BYTES = 15, 5, 14_000, 400_000
INSTRUCTION = "Make the first line of the document bold."


@dataclass(frozen=True)
class Servers:
    emulator: str
    token: str
    model_url: str
    model: str
    api_key: str = ""
