"""What the learner process is asked, and what it answers."""

from typing import Any

from msgspec import Struct

from dart.config import TrainConfig
from dart.records import Message, Sample

FAILURE_FILE = "learner-failure.json"
"""In the run's logs. One process's failure breaks the others, and this holds the first."""


class Trajectory(Struct):
    id: str
    reward: float
    samples: list[Sample]


class Load(Struct, tag=True):
    model: str
    settings: TrainConfig
    folder: str
    """The run's, for its screenshots and logs."""
    image_settings: dict[str, Any] = {}
    entropy_share: float = 1
    seed: int = 0
    checkpoint: str | None = None


class Update(Struct, tag=True):
    groups: list[list[Trajectory]]
    checkpoint: str
    """The folder to write."""
    version: int = 0
    """Of the weights before the update."""


class Updated(Struct):
    digest: str | None
    """Of the new weights. None if nothing changed, for want of samples or of a finite gradient."""
    metrics: dict[str, float]
    unused: dict[str, str] = {}
    """Trajectories of which no step was trained on, each with the reason."""


class Score(Struct, tag=True):
    """The answer is each reply's logprobs."""

    samples: list[Sample]


class Tokenize(Struct, tag=True):
    steps: list[tuple[list[Message], str]]
    """Prompts and replies."""


class Tokenized(Struct):
    samples: list[Sample]
    problem: str = ""
    """Why there are none."""


Request = Load | Update | Score | Tokenize
