"""The settings of training and evaluation, with their defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from dart.config._section import Count, Name, NonNegative, Positive, Section, Share, Whole


class TrainConfig(Section, frozen=True, kw_only=True):
    weights: Literal["lora", "full"] = "lora"
    """An adapter, or the whole language model."""
    vision: Literal["frozen", "projector", "full"] = "frozen"
    """With full weights, also train the `projector`, or the `full` vision tower and projector."""
    learning_rate: Positive | None = None
    """AdamW's step size. By default 1e-5 for LoRA and 1e-6 for full weights."""
    lr_schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the learning rate falls to 0 by `max_updates`."""
    lr_warmup: Whole = 0
    """Updates in which the learning rate first rises to its full value."""
    weight_decay: NonNegative = 0
    """AdamW's decoupled weight decay."""
    lora_rank: Count = 8
    """The rank of the LoRA adapter."""
    lora_alpha: Count = 16
    """The adapter's output is scaled by `lora_alpha / lora_rank`."""
    lora_targets: tuple[Name, ...] = ()
    """Linear layers of the language model, such as `q_proj`, or `experts`. By default all that
    servers apply an adapter to."""
    groups_per_update: Count = 4
    """Groups in one update, unless fewer fill `update_tokens`."""
    update_tokens: Count | None = None
    """Tokens that one update may compute. Groups that do not fit wait for the next one."""
    max_samples: Count = 768
    """Steps in one update. Past that, they are chosen at random. With `update_tokens`, there is no
    such limit unless you set this."""
    optimizer_steps: Count = 1
    """An update's steps are split into this many mini-batches."""
    max_staleness: Whole = 2
    """Versions that a trained step may lie behind the learner. 0 makes training synchronous."""
    max_updates: Count | None = None
    """Stop after this many updates, even if passes remain. The warm-up's do not count."""
    loss: Name = "grpo"
    """`grpo` clips a ratio for each token, `gspo` one for each reply, and `cispo` only its weight.
    Or `module:function`."""
    advantage: Name = "episode"
    """Standardise rewards by `episode`, or by `step` as DART-GUI does. `dr_grpo` and `rloo` only
    subtract a mean. Or `module:function`."""
    average: Literal["episode", "sequence", "token", "sum"] = "episode"
    """What weighs the same in the loss: each episode, each reply or each token. `sum` adds up an
    episode's tokens, as Dr. GRPO does."""
    importance: Literal["truncated", "ratio", "off"] = "truncated"
    """Correct for the sampler by a capped weight, inside the clipped ratio, or not at all."""
    importance_cap: Positive = 1
    """The largest truncated weight."""
    clip_low: Annotated[float, Meta(gt=0, lt=1)] = 0.2
    """How far below 1 a probability ratio still has a gradient."""
    clip_high: Positive = 0.28
    """How far above 1 a probability ratio still has a gradient."""
    dual_clip: NonNegative = 10
    """The largest ratio with a gradient when the advantage is negative; 0 for no limit."""
    kl: NonNegative = 0
    """The weight of the KL divergence from the weights that RL started with."""
    entropy_bonus: NonNegative = 0
    """The weight of each token's entropy, which is subtracted from any loss."""
    max_grad_norm: Positive = 2
    """Gradients are scaled down to this norm."""
    max_length: Count = 32_768
    """A step with more tokens in its prompt and reply is set aside."""
    micro_batch_tokens: Count = 4096
    """Tokens in one forward pass; a longer step goes alone. Halved when memory runs out."""
    gradient_checkpointing: bool | Literal["auto", "offload"] = True
    """Saves memory, and costs a second forward pass. `auto` pays only where a GPU is too full, and
    `offload` also keeps each layer's input in host memory."""
    shard: bool | Literal["auto"] = "auto"
    """Whether several GPUs split the model among them. `auto` gives each a whole copy for LoRA,
    if that fits."""
    image_cache_gib: Positive | None = None
    """Host memory in each process for the images of an update. By default, all processes together
    take up to an eighth of the machine's."""
    compile: bool = False
    """Fuse the model's kernels with `torch.compile`. It adds a minute or two to the start."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """For computing. `auto` is bfloat16 on CUDA. Trained weights are kept in float32."""
    device: Name = "auto"
    """The learner's torch device. `auto` takes CUDA, then MPS, then the CPU."""
    gpus: tuple[Whole, ...] = ()
    """The learner's GPUs, numbered as by `nvidia-smi`. On one of `policy.gpus`, the two take
    turns."""
    torchrun_args: tuple[str, ...] = ()
    """torchrun's rendezvous flags, for several nodes."""
    keep_checkpoints: Annotated[int, Meta(ge=2)] = 3
    """The newest checkpoints to keep. The one with the best evaluation is kept as well."""
    timeout: Positive = 7200
    """Seconds that one update may take."""
    options: dict[str, Any] = field(default_factory=dict)
    """Free-form settings for your own functions that have a parameter called `options`."""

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
    sampler: Name = "shuffle"
    """Chooses each group's task. `shuffle` plays each once a pass, and `frontier` prefers those
    that are sometimes solved. Or `module:function`."""
    revisit: Annotated[float, Meta(ge=0, le=1)] = 0.1
    """The share of its choices that `frontier` spreads over all tasks, however they go."""
    weights: dict[str, float] = field(default_factory=dict)
    """How often each domain is played, such as `{ chrome = 2, os = 1 }`. By default, each task
    counts the same."""
    filter: str = ""
    """A `module:function` that gets a group's episodes, and says whether to train on it."""
    dynamic_rollouts: bool = False
    """Give smaller groups to tasks that mostly succeed."""
    easy_above: Share = 0.6
    """The mean reward from which a task's groups shrink."""
    min_group_size: Annotated[int, Meta(ge=2, le=10**9)] = 2
    """The smallest size that `dynamic_rollouts` gives a group."""
    dynamic_steps: bool = False
    """Limit a task's steps by the length of its recent successes."""
    step_margin: NonNegative = 0.25
    """The share that `dynamic_steps` adds to the longest recent success, and at least one step."""
    pool: bool = False
    """Add a stored success of the same task to a group in which every episode failed."""
    pool_from: tuple[Path, ...] = ()
    """More successes for the pool: folders of earlier runs, or of DART-GUI's trajectories."""
    pool_per_update: Count = 4
    """The most episodes that the pool adds to one update."""
    entropy_share: Share = 1
    """The share of each group's steps to train on, by highest entropy. DART's paper has 0.8."""
    drop_no_signal: bool = True
    """Drop groups of equal rewards. Off by default with a teacher, or your own filter, advantage
    or loss."""


class EvalConfig(Section, frozen=True, kw_only=True):
    episodes: Annotated[int, Meta(ge=0, le=100_000)] | None = None
    """Drawn from the tasks in turn; 0 for none. By default 60, or for `dart eval` every task."""
    repeats: Annotated[int, Meta(ge=1, le=1000)] = 1
    """How often each of the evaluation's episodes is played, for pass@k."""
    every: Count = 10
    """Updates between evaluations. The first and last versions are always evaluated."""
    temperature: NonNegative = 1
    """For sampling in evaluations; 0 is greedy."""
    file: Path | None = None
    """A list of tasks to evaluate on, in the form of `tasks.file`."""
    held_out: Annotated[float, Meta(ge=0, lt=1)] = 0
    """In place of `file`: the share of the tasks that is evaluated on and never trained on."""
    split_seed: Whole = 0
    """The seed that chooses the tasks for `held_out`."""
