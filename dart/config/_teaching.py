"""The settings of learning from others: a warm-up on demonstrations, and a teacher."""

from pathlib import Path
from typing import Literal

from dart.config._section import Count, Name, NonNegative, Positive, Section

SOLUTIONS = "solutions"
"""As `warmup.solver`, the scripted solutions that the environment has for its tasks."""


class WarmupConfig(Section, frozen=True, kw_only=True):
    data: tuple[Path, ...] = ()
    """Demonstrations: dart's exports, earlier runs, DART-GUI's folders, or chat JSONL."""
    generator: str = ""
    """A `module:function` that gives more demonstrations, as the rows of chat JSONL."""
    solver: str = ""
    """A `module:function` that replies to an observation, or `solutions` for the tasks' own. Its
    successes are demonstrations."""
    solver_episodes: Count = 100
    """Episodes that the solver plays, on the training tasks in turn."""
    epochs: Count = 2
    """Times over the demonstrations."""
    batch_size: Count = 16
    """Replies in one optimizer step."""
    learning_rate: Positive | None = None
    """AdamW's step size. By default 1e-4 for LoRA and 1e-5 for full weights."""
    lr_schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the learning rate falls to 0 by the warm-up's end."""
    save_every: Count = 20
    """Optimizer steps in one version, which is a checkpoint and a point of the metrics."""


class TeacherConfig(Section, frozen=True, kw_only=True):
    model: Name
    """A model, an adapter or a checkpoint. With `urls`, the name that the servers know."""
    urls: tuple[str, ...] = ()
    """vLLM servers. Without them, dart loads the teacher itself."""
    api_key: str = ""
    """The secret for those servers."""
    weight: NonNegative = 1
    """Each token's advantage gains this times the teacher's logprob less the student's."""
    reward_weight: NonNegative = 1
    """The weight of the advantage from rewards. With 0, only the teacher is learned from."""
    device: Name = "auto"
    """The torch device of a teacher that dart loads. By default, the learner's first."""
    max_concurrent: Count = 16
    """Requests at once, over all servers."""
    timeout: Positive = 300
    """Seconds that scoring one step may take."""
