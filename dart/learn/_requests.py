"""What the learner process is asked, and what it answers."""

from typing import Any

from msgspec import Struct

from dart.actors import Fault
from dart.config import TrainConfig
from dart.records import Episode, Image, Message, Sample

FAILURE_FILE = "learner-failure.json"
"""In the run's logs. One process's failure breaks the others, and this holds the first."""


class DiskFull(Fault):
    """A checkpoint did not fit on the disk. The coordinator knows it by this name."""


TeacherScore = list[float] | str
"""The teacher's logprob of each token of a reply, or the reason why its step is set aside."""


class Trajectory(Struct):
    """A scored episode as the learner takes it, with one sample for each step."""

    id: str
    reward: float
    samples: list[Sample]
    episode: Episode | None = None
    """The whole record, for a user's advantage. Its prompts' ids travel only in `samples`."""
    step_rewards: list[float] = []
    """Empty, or the part of `reward` that each step earned."""
    teacher_scores: list[TeacherScore] = []
    """One for each sample. Empty without a teacher, and for the pool's episodes."""


def images_of(trajectory: Trajectory) -> list[Image]:
    """Each image that the episode's steps show, once and in order."""
    return list(dict.fromkeys(image for sample in trajectory.samples for image in sample.images))


class Load(Struct, tag=True):
    """The first request: load the model, and resume from `checkpoint` if there is one.

    The answer is a list of lines for the user.
    """

    model: str
    settings: TrainConfig
    folder: str
    """The run's, for its screenshots and logs."""
    image_settings: dict[str, Any] = {}
    entropy_share: float = 1
    seed: int = 0
    checkpoint: str | None = None
    family: str = ""
    config_file: str | None = None
    """A user's modules may lie beside it."""
    must_take_options: bool = False
    """Whether `settings.options` is left for the advantage or the loss to take."""
    warmup_version: int = 0
    """The version with which the warm-up ended. The learning rate's schedule begins there."""
    reference: str | None = None
    """That version's checkpoint. The KL term compares with it, and without it with `model`."""
    caps_samples: bool = True
    """Whether `settings.max_samples` holds."""
    fitting_length: int | None = None
    """Once memory has run out on a single step, the most tokens that a step may have."""
    takes_turns: bool = False
    """Whether the learner leaves its GPUs empty between requests."""


class CheckPlugins(Struct, tag=True):
    """Try the plug-ins that `load` names on made-up input, without loading the model."""

    load: Load
    groups: list[list[Trajectory]]


class Update(Struct, tag=True):
    """Train on these groups, and save the result."""

    groups: list[list[Trajectory]]
    checkpoint: str
    """The folder to write."""
    version: int = 0
    """Of the weights before the update."""
    reward_weight: float = 1
    teacher_weight: float = 0
    """With `reward_weight`, how much each of the two parts of a token's advantage counts."""
    saves_later: bool = False
    """Whether the answer may come while the checkpoint is still being written."""


class AwaitSave(Struct, tag=True):
    """Wait until `checkpoint` is whole. The answer is its digest. An update may run meanwhile."""

    checkpoint: str


class Prepare(Struct, tag=True):
    """Encode the images of episodes that the next update will have."""

    episodes: list[list[Image]]


class Imitate(Struct, tag=True):
    """Take a supervised optimizer step on each batch of demonstrations, and save the result."""

    batches: list[list[Sample]]
    learning_rates: list[float]
    """One for each batch."""
    checkpoint: str
    """The folder to write."""


class Updated(Struct):
    """The answer to `Update` and to `Imitate`."""

    digest: str | None
    """Of the new weights. None if nothing changed, for want of samples or of a finite gradient."""
    metrics: dict[str, float]
    unused: dict[str, str] = {}
    """Trajectories of which no step was trained on, each with the reason."""
    notes: list[str] = []
    """All lines for the user so far. A compiled pass is checked only when an update needs it."""
    is_saving: bool = False
    """If so, `digest` is empty, and `AwaitSave` gives it."""
    advantages: dict[str, list[float]] = {}
    """For each trajectory, the advantage of each step, or one for all if they are equal."""


class Score(Struct, tag=True):
    """The answer is each reply's logprobs."""

    samples: list[Sample]


class Tokenize(Struct, tag=True):
    """Turn steps that no server sampled, such as the pool's, into samples."""

    steps: list[tuple[list[Message], str]]
    """Prompts and replies."""
    template: dict[str, Any] = {}
    """The chat template's arguments."""
    tools: list[list[dict[str, Any]]] = []
    """Empty, or for each step the tools that it was offered."""
    tool_style: str = "hermes"
    """`policy.tool_parser`, for a template that cannot show tools."""


class Tokenized(Struct):
    """The answer to `Tokenize`."""

    samples: list[Sample]
    problem: str = ""
    """Why there are none."""


class DescribePolicy(Struct, tag=True):
    """The first request to a teacher's process. It loads no weights."""

    load: Load
    screen_size: tuple[int, int] | None = None
    """Of the run's screenshots, if it has any."""


class PolicyTokens(Struct):
    """The answer to `DescribePolicy`: what a teacher must read as the policy does."""

    count: int
    """The tokenizer's ids are those below this."""
    text: str
    """All of them in order, decoded."""
    image_token: int | None = None
    placeholder: int | None = None
    """The one token that the chat template writes for an image."""
    screenshot: list[int] = []
    """The tokens that take its place for an image of `screen_size`."""


class LoadTeacher(Struct, tag=True):
    """Load the teacher, or refuse it. The answer is a list of lines for the user."""

    model: str
    device: str


class Teach(Struct, tag=True):
    """The answer is a `TeacherScore` for each sample."""

    samples: list[Sample]


TeacherRequest = DescribePolicy | LoadTeacher | Teach
ModelRequest = Imitate | Prepare | Update | Score
"""These compute with the model, and so need its GPUs."""
Request = CheckPlugins | Load | ModelRequest | AwaitSave | Tokenize | TeacherRequest
