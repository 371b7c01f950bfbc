"""Say the word that is shown. Wrong guesses are free, so the score says nothing about length."""

import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import dart
from dart.records import Action, Ending, Episode, Image, Message, Observation, Step, Task

WORDS = ("red", "teal", "click", "Send")
STEP_COST = 0.1


def length_penalty(episode: Episode) -> float:
    assert episode.reward is not None
    return episode.reward - STEP_COST * len(episode.steps)


class Round:
    """It ends at the right guess."""

    def __init__(self, word: str) -> None:
        self._word = word

    async def observe(self) -> Observation:
        return Observation(self._word)

    async def act(self, action: Action) -> bool:
        return action.text == self._word

    async def score(self, ending: Ending) -> float:
        return float(ending == "done")


class Words(dart.EnvProvider):
    def tasks(self) -> list[Task]:
        return [Task("word", varies=True)]

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Round]:
        yield Round(random.Random(seed).choice(WORDS))


class Guesser:
    """Shows the word, and takes the reply for a guess."""

    def __init__(self, config: dart.Config) -> None:
        pass

    def prompt(
        self, observation: Observation, screenshot: Image | None, history: Sequence[Step]
    ) -> list[Message]:
        return [Message("user", (observation.instruction,))]

    def parse(self, reply: str, observation: Observation) -> list[Action]:
        return [Action("type", text=reply.strip())]
