"""Name the colour of a square. Each colour is as likely, so a constant reply wins a quarter."""

import io
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import PIL.Image

import dart
from dart.records import Action, Ending, Image, Message, Observation, Step, Task

COLOURS = ("red", "green", "blue", "yellow")

_SIDE = 64


def draw(rng: random.Random) -> tuple[str, bytes]:
    """Return a colour, and a PNG file with a square of it, of any size and anywhere."""
    colour = rng.choice(COLOURS)
    side = rng.randint(20, 40)
    left = rng.randint(0, _SIDE - side)
    top = rng.randint(0, _SIDE - side)
    image = PIL.Image.new("RGB", (_SIDE, _SIDE), "grey")
    image.paste(colour, (left, top, left + side, top + side))
    file = io.BytesIO()
    image.save(file, "PNG")
    return colour, file.getvalue()


class Round:
    """One picture, and one guess."""

    def __init__(self, colour: str, png: bytes) -> None:
        self._colour = colour
        self._png = png
        self._guess: str | None = None

    async def observe(self) -> Observation:
        return Observation("Which colour?", screenshot=self._png)

    async def act(self, action: Action) -> bool:
        self._guess = action.text
        return True

    async def score(self, ending: Ending) -> float:
        return float(self._guess == self._colour)


class Squares(dart.EnvProvider):
    """With the option `shuffled`, each round shows the picture of another."""

    def tasks(self) -> list[Task]:
        return [Task("square", varies=True)]

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Round]:
        rng = random.Random(seed)
        colour, png = draw(rng)
        if self.config.env.options.get("shuffled"):
            _, png = draw(rng)
        yield Round(colour, png)


class Guesser:
    """Shows the picture, and takes the reply for a colour."""

    def __init__(self, config: dart.Config) -> None:
        pass

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        assert screenshot is not None
        return [Message("user", (screenshot, observation.instruction))]

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        return [Action("type", text=reply.strip())]
