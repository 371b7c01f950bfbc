"""The options, and what a worker is asked. A worker plays one episode at a time."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from dart.records import Observation


class Options(Struct, frozen=True):
    instruction: str = ""
    """What the agent is told to do. By default, the environment's mission, or else its id."""
    actions: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    """Names for the discrete actions, in their order."""
    make: dict[str, Any] = {}
    """Keywords for `gymnasium.make`."""
    invalid_reward: Annotated[float, Meta(ge=-1e9, le=1e9)] = 0
    """The reward of a step whose reply names no action."""


class Reset(Struct, tag=True):
    id: str
    seed: int
    options: Options
    screenshots: bool
    folder: str
    """Where a module that the id names may lie."""


class Step(Struct, tag=True):
    text: str
    """The name or number of a discrete action, or a text action itself."""


class Outcome(Struct):
    observation: Observation
    is_valid: bool = True
    reward: float = 0
    terminated: bool = False
    truncated: bool = False


Request = Reset | Step
