"""Routes through rooms. A room's sign tells which of its five doors leads on, in every route.

Two of the other doors are locked, which wastes a step, and two are traps, which end the episode.
So a random policy gets through a room one time in three, and what a short route teaches about a
sign helps in the long routes that have it too.
"""

import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import dart
from dart.records import Action, Ending, Image, Message, Observation, Step, Task

DOORS = ("north", "east", "south", "west", "up")
SIGNS = tuple(f"sign{number}" for number in range(16))
LENGTHS = (1, 2, 3, 4, 5, 6)

_EFFECTS = ("open", "locked", "locked", "trap", "trap")
_rng = random.Random(0)  # every run has the same tasks
EFFECTS = {sign: dict(zip(DOORS, _rng.sample(_EFFECTS, 5), strict=True)) for sign in SIGNS}
"""By sign and door, what the door does."""
ROUTES = {
    f"route{length}{letter}": _rng.sample(SIGNS, length) for length in LENGTHS for letter in "abcd"
}
"""Each task's signs. An instance has them in an order of its own."""


def view(route: str, sign: str) -> str:
    """The whole prompt of a step."""
    return f"{route} {sign}"


class Walk:
    """One walk along a route."""

    def __init__(self, route: str, signs: list[str]) -> None:
        self._route = route
        self._ahead = signs

    async def observe(self) -> Observation:
        return Observation(self._route, view(self._route, self._ahead[0]))

    async def act(self, action: Action) -> bool:
        effect = EFFECTS[self._ahead[0]].get(action.text or "", "locked")
        if effect == "open":
            del self._ahead[0]
        return effect == "trap" or not self._ahead

    async def score(self, ending: Ending) -> float:
        return float(not self._ahead)


class Routes(dart.EnvProvider):
    def tasks(self) -> list[Task]:
        return [Task(name, domain=f"{len(ROUTES[name])} rooms", varies=True) for name in ROUTES]

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Walk]:
        signs = ROUTES[task.id]
        yield Walk(task.id, random.Random(seed).sample(signs, len(signs)))


class Walker:
    """Shows the present room alone, and takes the reply for a door."""

    def __init__(self, config: dart.Config) -> None:
        pass

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        return [Message("user", (observation.text,))]

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        return [Action("type", text=reply.strip())]
