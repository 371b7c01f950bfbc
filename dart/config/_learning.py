"""The settings of training and evaluation, with their defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from dart.config._section import Count, Name, NonNegative, Positive, Section, Share, Whole


class TrainConfig(Section, frozen=True, kw_only=True):
    """The learner and [its loss](training.md#the-loss). Leave the section out to only collect."""

    weights: Literal["lora", "full"] = "lora"
    """What is trained: a `lora` adapter, or the `full` language model."""
    vision: Literal["frozen", "projector", "full"] = "frozen"
    """How much of the vision side trains along with full weights: nothing (`frozen`), the
    `projector`, or the `full` vision tower and projector."""
    learning_rate: Positive | None = None
    """AdamW's learning rate. The default is 1e-5 for LoRA and 1e-6 for full weights."""
    lr_schedule: Literal["constant", "linear", "cosine"] = "constant"
    """The learning rate stays `constant`, or falls to 0 by `max_updates` on a `linear` or `cosine`
    curve."""
    lr_warmup: Whole = 0
    """The number of updates over which the learning rate first rises to its full value."""
    weight_decay: NonNegative = 0
    """AdamW's decoupled weight decay."""
    lora_rank: Count = 8
    """The rank of the LoRA adapter."""
    lora_alpha: Count = 16
    """The adapter's output is scaled by `lora_alpha / lora_rank`."""
    lora_targets: tuple[Name, ...] = ()
    """The language model's linear layers that get an adapter, such as `q_proj`, or `experts`. The
    default is every layer on which the servers can apply one."""
    groups_per_update: Count = 4
    """The number of groups in one update. An update has fewer if they already fill
    `update_tokens`."""
    update_tokens: Count | None = None
    """The most tokens that one update may compute. Groups that do not fit wait for the next
    update."""
    max_samples: Count = 768
    """The most steps in one update. If there are more, this many are chosen at random. With
    `update_tokens`, this limit applies only if you set it."""
    optimizer_steps: Count = 1
    """The number of mini-batches that an update is split into, each with one optimizer step."""
    max_staleness: Whole = 2
    """How many versions old a step may be and still be trained on. 0 makes training synchronous."""
    max_updates: Count | None = None
    """The run stops after this many updates, even if passes remain. The warm-up's updates do not
    count."""
    loss: Name = "grpo"
    """`grpo` clips a ratio for each token. `gspo` clips one length-normalised ratio for each reply.
    `cispo` clips a token's weight and keeps its gradient. Name [your own](extending.md#a-loss) as
    `module:function`."""
    advantage: Name = "episode"
    """`episode` standardises a group's rewards, counting each episode once. `step` counts an
    episode once for each of its steps, as DART-GUI does. `dr_grpo` and `rloo` only subtract a mean.
    Name [your own](extending.md#an-advantage) as `module:function`."""
    average: Literal["episode", "sequence", "token", "sum"] = "episode"
    """What gets equal weight in the loss: each `episode`, each reply (`sequence`) or each `token`.
    `sum` adds up an episode's tokens without dividing by their number, as Dr. GRPO does."""
    importance: Literal["truncated", "ratio", "off"] = "truncated"
    """How the loss corrects for the difference between the sampling policy and the learner.
    `truncated` multiplies it by a capped importance weight. `ratio` takes the PPO ratio against the
    sampling policy instead. `off` makes no correction."""
    importance_cap: Positive = 1
    """The largest importance weight, with `importance = "truncated"`."""
    clip_low: Annotated[float, Meta(gt=0, lt=1)] = 0.2
    """The PPO ratio is clipped at 1 minus this."""
    clip_high: Positive = 0.28
    """The PPO ratio is clipped at 1 plus this."""
    dual_clip: NonNegative = 10
    """Where the advantage is negative, the PPO ratio is also clipped from above at this value. 0
    turns that off."""
    kl: NonNegative = 0
    """The weight in the loss of the KL divergence from the model that RL started with."""
    entropy_bonus: NonNegative = 0
    """Each token's entropy, times this, is subtracted from the loss, whichever loss is used."""
    max_grad_norm: Positive = 2
    """A gradient with a larger norm is scaled down to this one."""
    max_length: Count = 32_768
    """The most tokens in a step's prompt and reply together. A longer step is not trained on."""
    micro_batch_tokens: Count = 4096
    """The most tokens in one forward pass. A longer step gets a pass of its own. dart halves this
    when memory runs out."""
    gradient_checkpointing: bool | Literal["auto", "offload"] = True
    """Saves memory at the cost of a second forward pass. `auto` uses it only where a GPU would be
    too full. `offload` also moves each layer's input to host memory."""
    shard: bool | Literal["auto"] = "auto"
    """Whether the model is split among the learner's GPUs. With LoRA, `auto` gives each GPU a whole
    copy if that fits."""
    image_cache_gib: Positive | None = None
    """The host memory that each learner process may use to cache an update's images. By default,
    all processes together take up to an eighth of the machine's memory."""
    compile: bool = False
    """Fuse the model's kernels with `torch.compile`. It adds a minute or two to the start."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type that the learner computes in: `float32`, `bfloat16`, or `auto`, which is bfloat16 on
    CUDA. The trained weights are always kept in float32."""
    device: Name = "auto"
    """The learner's torch device. `auto` takes CUDA, then MPS, then the CPU."""
    gpus: tuple[Whole, ...] = ()
    """The learner's GPUs, numbered as by `nvidia-smi`. On a GPU that is also in `policy.gpus`, the
    learner and the server take turns."""
    torchrun_args: tuple[str, ...] = ()
    """torchrun's rendezvous flags, to train on several machines."""
    keep_checkpoints: Annotated[int, Meta(ge=2)] = 3
    """How many of the newest checkpoints are kept. The one with the best evaluation is kept as
    well."""
    timeout: Positive = 7200
    """Seconds that one update may take."""
    options: dict[str, Any] = field(default_factory=dict)
    """Free-form settings for your own advantage, loss, sampler or filter. A function gets them if
    it has a parameter called `options`."""

    @property
    def processes(self) -> int:
        """How many processes the learner has on this machine."""
        return max(len(self.gpus), 1)

    @property
    def has_several_processes(self) -> bool:
        """Whether the learner runs under torchrun, here or on several nodes."""
        return self.processes > 1 or bool(self.torchrun_args)

    @property
    def is_built_in(self) -> bool:
        """Whether the advantage and the loss are dart's own, which learn only from a difference."""
        return ":" not in self.advantage and ":" not in self.loss


class DataConfig(Section, frozen=True, kw_only=True):
    """[Which tasks are played](training.md#which-tasks-to-play), and what is trained on."""

    sampler: Name = "shuffle"
    """How each group's task is chosen. `shuffle` plays every task once in each pass. `frontier`
    prefers tasks that are sometimes solved. Name [your own](extending.md#a-task-sampler) as
    `module:function`."""
    revisit: Annotated[float, Meta(ge=0, le=1)] = 0.1
    """The share of groups for which `frontier` takes the next task in turn, whatever its results
    have been."""
    weights: dict[str, float] = field(default_factory=dict)
    """How often each domain is played, such as `{ chrome = 2, os = 1 }`. By default, every task
    counts the same."""
    filter: str = ""
    """A `module:function` that gets a group's episodes and returns whether to train on them."""
    dynamic_rollouts: bool = False
    """Give smaller groups to tasks that mostly succeed."""
    easy_above: Share = 0.6
    """The recent success rate from which `dynamic_rollouts` shrinks a task's groups. While
    `rollout.success_at` is 1, a partial reward counts as that part of a success."""
    min_group_size: Annotated[int, Meta(ge=2, le=10**9)] = 2
    """The smallest size that `dynamic_rollouts` gives a group."""
    dynamic_steps: bool = False
    """Limit a task's episodes to a little more than the length of its recent successes."""
    step_margin: NonNegative = 0.25
    """The margin that `dynamic_steps` adds to the longest recent success, as a share of its length.
    The margin is always at least one step."""
    pool: bool = False
    """Turn on [the experience pool](training.md#the-experience-pool), which adds a stored success
    of the same task to a group in which every episode failed."""
    pool_from: tuple[Path, ...] = ()
    """Folders of earlier runs, or of DART-GUI's trajectories, whose successes are added to the
    pool."""
    pool_per_update: Count = 4
    """The most episodes that the pool adds to one update."""
    entropy_share: Share = 1
    """The share of each group's steps to train on, taking those with the highest entropy. DART's
    paper uses 0.8."""
    drop_no_signal: bool = True
    """Drop groups whose rewards are all equal, since their advantages are 0. It is off by default
    with a teacher, or with your own filter, advantage or loss."""


class EvalConfig(Section, frozen=True, kw_only=True):
    """[Evaluations](evaluation.md), during a training run and with `dart eval`."""

    episodes: Annotated[int, Meta(ge=0, le=100_000)] | None = None
    """The number of episodes in an evaluation, drawn from the tasks in turn. 0 turns evaluation
    off. The default is 60 in a run, and `dart eval` plays every task."""
    repeats: Annotated[int, Meta(ge=1, le=1000)] = 1
    """How often each of the evaluation's episodes is played, for pass@k."""
    every: Count = 10
    """The number of updates between evaluations. The first and last versions are always
    evaluated."""
    temperature: NonNegative = 1
    """The sampling temperature in evaluations. 0 is greedy."""
    file: Path | None = None
    """A file of tasks to evaluate on, in the same form as `tasks.file`."""
    held_out: Annotated[float, Meta(ge=0, lt=1)] = 0
    """The share of the tasks that is kept for evaluation and never trained on. Use it in place of
    `file`."""
    split_seed: Whole = 0
    """The seed that chooses the tasks for `held_out`."""
