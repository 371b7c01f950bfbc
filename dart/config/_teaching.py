"""The settings of learning from others: a warm-up on demonstrations, and a teacher."""

from pathlib import Path
from typing import Literal

from dart.config._section import Count, Name, NonNegative, Positive, Section

SOLUTIONS = "solutions"
"""As `warmup.solver`, the scripted solutions that the environment has for its tasks."""


class WarmupConfig(Section, frozen=True, kw_only=True):
    """[Supervised training](starting-points.md#warm-up) before RL. The section is optional."""

    data: tuple[Path, ...] = ()
    """The demonstrations to train on: dart's exports, earlier runs, DART-GUI's trajectory folders,
    or JSONL files of chats."""
    generator: str = ""
    """A `module:function` that returns more demonstrations, each like a row of a JSONL file of
    chats."""
    solver: str = ""
    """A `module:function` that replies to observations in the model's place, or `solutions` to play
    the tasks' own solutions. Its successful episodes become demonstrations."""
    solver_episodes: Count = 100
    """The number of episodes that the solver plays, on the training tasks in turn."""
    epochs: Count = 2
    """How many times the warm-up goes through the demonstrations."""
    batch_size: Count = 16
    """The number of replies in one optimizer step."""
    learning_rate: Positive | None = None
    """AdamW's learning rate. The default is 1e-4 for LoRA and 1e-5 for full weights."""
    lr_schedule: Literal["constant", "linear", "cosine"] = "constant"
    """The learning rate stays `constant`, or falls to 0 by the warm-up's end on a `linear` or
    `cosine` curve."""
    save_every: Count = 20
    """The number of optimizer steps between versions. Each version is saved as a checkpoint and
    logs its metrics."""


class TeacherConfig(Section, frozen=True, kw_only=True):
    """A stronger model to [distil](distillation.md) from. The section is optional."""

    model: Name
    """The teacher: a model, an adapter or a checkpoint. With `urls`, it is the name that those
    servers know the model by."""
    urls: tuple[str, ...] = ()
    """The addresses of vLLM servers that serve the teacher. Without them, dart loads it itself."""
    api_key: str = ""
    """The API key of the servers at `urls`."""
    weight: NonNegative = 1
    """The weight of the teacher's term in each token's advantage. That term is the teacher's
    logprob minus the policy's."""
    reward_weight: NonNegative = 1
    """The weight of the advantage that comes from rewards. With 0, the policy learns only from the
    teacher."""
    device: Name = "auto"
    """The torch device of a teacher that dart loads. The default is the learner's first device."""
    max_concurrent: Count = 16
    """The most requests at once, over all of the teacher's servers."""
    timeout: Positive = 300
    """Seconds that scoring one step may take."""
