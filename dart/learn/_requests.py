"""What the learner process is asked, and what it answers."""

from msgspec import Struct

from dart.config import TrainConfig


class Sample(Struct):
    """One step, with the sampler's logprobs."""

    prompt: list[int]
    reply: list[int]
    logprobs: list[float]
    advantage: float
    weight: float
    """Each reply token's share of the loss. The shares of a batch add up to 1."""


class Load(Struct, tag=True):
    model: str
    settings: TrainConfig
    seed: int
    checkpoint: str | None


class Update(Struct, tag=True):
    samples: list[Sample]
    checkpoint: str
    """The folder to write."""


class Updated(Struct):
    digest: str | None
    """Of the new weights. None if the gradient was not finite, and nothing changed."""
    metrics: dict[str, float]


Request = Load | Update
