"""The nouns. Times are seconds since the Unix epoch."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from dart.actors import ErrorDict

Split = Literal["train", "eval"]
Outcome = Literal["running", "scored", "fault", "cancelled"]
Ending = Literal[
    "done", "finished", "gave_up", "max_steps", "context_full", "garbled", "max_tokens"
]
RunState = Literal["running", "finished", "interrupted", "failed", "crashed"]
GroupState = Literal[
    "open",  # some members have yet to be scored
    "complete",
    "ready",  # complete, and worth training on
    "trained",
    "stale",
    "no_signal",  # every member has the same reward
    "rejected",  # the user's data.filter dropped it
    "too_small",  # fewer than two members were scored
    "pool_full",  # it needed the experience pool, whose share of the update was used up
    "unusable",  # none of its update's steps could be trained on
    "non_finite",  # its update had a non-finite gradient and was skipped
    "pruned",  # its steps were deleted while the run only collected
    "set_aside",  # its task kept faulting; tried again when the run resumes
]

SUCCESS = 1.0
"""The default of `rollout.success_at`: an episode succeeds when its reward is at least this."""

NOTCH_PIXELS = 100
"""The pixels that one notch of the mouse wheel stands for."""


class Task(Struct, frozen=True):
    id: str
    data: dict[str, Any] = {}
    """Whatever the environment needs to set the task up."""
    tags: tuple[str, ...] = ()
    """Reports show the tasks with each tag apart."""
    unsupported: str = ""
    """Why it cannot run, if it cannot. It is then set aside."""
    domain: str = ""
    """`dart eval` shows each domain apart."""
    varies: bool = False
    """Whether each seed gives another instance. If not, its episodes are repeats of one trial."""
    splits: tuple[Split, ...] = ()
    """For a row of a table: whether `tasks.file` has it, `eval.file`, or both."""


class Action(Struct, frozen=True, omit_defaults=True):
    """`kind` is a UI-TARS call name, where UI-TARS has the action. Points are screen pixels."""

    kind: str
    x: float | None = None
    y: float | None = None
    to_x: float | None = None
    to_y: float | None = None
    text: str | None = None
    keys: tuple[str, ...] = ()
    """On a click or a scroll, the keys that are held during it."""
    direction: str | None = None
    notches: float | None = None
    """How far a scroll turns the wheel. None leaves that to the environment."""
    seconds: float | None = None
    """How long a wait lasts. None leaves that to the environment."""
    button: str | None = None
    """For `mousedown` and `mouseup`: "middle" or "right". None is the left one."""


class Element(Struct, frozen=True):
    """Something on the screen that can be acted on by name."""

    label: str
    x: float
    y: float
    state: str = ""


class Observation(Struct, frozen=True):
    instruction: str
    text: str = ""
    elements: tuple[Element, ...] = ()
    screenshot: bytes | None = None
    """A PNG file."""
    cursor: tuple[float, float] | None = None
    """Where the mouse pointer is. If the environment does not say, where an action last put it."""
    shell_output: str = ""
    """What the last reply's shell commands printed, cut short. dart fills it in."""
    screen_size: tuple[int, int] | None = None
    """The real screen's width and height, if dart has shrunk the screenshot."""


class Image(Struct, frozen=True):
    """Names a stored screenshot."""

    sha256: str
    width: int
    height: int


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """JSON."""


class Message(Struct, frozen=True, omit_defaults=True):
    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[str | Image, ...]
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    """The call that a tool's message answers."""
    reasoning: str = ""
    """An assistant's reasoning, which the chat template shows or leaves out."""


class Step(Struct, frozen=True, kw_only=True):
    """One reply, exactly as it was sampled."""

    reply: str
    policy_version: int
    token_ids: list[int]
    logprobs: list[float]
    prompt_token_ids: Sequence[int]
    finish_reason: str
    started_at: float
    """When the model server was asked."""
    ended_at: float
    observed_at: float | None = None
    """When the screen had settled. The wait for a model slot lies between this and the start."""
    server: str = ""
    """The model server that answered."""
    prompt: list[Message]
    screenshot: Image | None = None
    actions: list[Action] = []
    tools: list[dict[str, Any]] = []
    """Those that your own agent offered, as it described them."""
    tool_calls: list[ToolCall] = []
    """Their text is in `token_ids`, and not in `reply`."""
    token_texts: list[str] = []
    """Each of `token_ids` as text, if the server said. Part of a character shows as U+FFFD."""
    reasoning: str = ""
    """What the model thought first. If the server gave it inline, `reply` has it too."""


class Sample(Struct, frozen=True):
    """What the learner needs of a step."""

    prompt: Sequence[int]
    reply: list[int]
    logprobs: list[float] = []
    """The sampler's. The experience pool's samples have none, and no version."""
    images: list[Image] = []
    version: int | None = None


class Group(Struct, frozen=True, kw_only=True):
    """Episodes on one instance of one task."""

    id: str
    split: Split
    task_id: str
    seed: int
    size: int
    max_steps: int | None = None
    """A step limit of its own."""
    eval_version: int | None = None
    """The version that an evaluation is pinned to."""
    exam: str | None = None
    """Evaluations can be compared only if this is equal."""


class Episode(Struct, kw_only=True):
    """One attempt at one member of a group."""

    id: str
    task_id: str
    split: Split
    group_id: str
    member: int
    seed: int
    started_at: float
    ended_at: float | None = None
    marks: dict[str, float] = {}
    """When it was `booting`, `booted` (a VM only), `opened`, `scoring` and `scored`."""
    instruction: str = ""
    outcome: Outcome = "running"
    ending: Ending | None = None
    reward: float | None = None
    fault: ErrorDict | None = None
    steps: list[Step] = []
    pruned: bool = False
    """Its steps and screenshots were deleted, to stay within `store.keep_gib`."""
    scores: dict[str, float] = {}
    """The reward's named components."""
    step_rewards: list[float] = []
    """Empty, or the part of `reward` that each step earned. The rest is earned at the end."""
    verdict: str = ""
    """The judge's answer, with its reasoning."""


class Version(Struct, frozen=True, kw_only=True):
    """The result of one update. Version 0, the base model, has no record."""

    number: int
    name: str
    """On model servers. It includes a hash of the weights."""
    started_at: float
    ended_at: float
    episodes: int
    staleness: int
    """How many versions the oldest trained step lay behind the weights that it updated."""
    metrics: dict[str, float]


class Counts(Struct):
    scored: int = 0
    fault: int = 0
    cancelled: int = 0
    running: int = 0


class Evaluation(Struct, frozen=True):
    version: int
    n: int
    """Scored episodes, out of `planned`."""
    planned: int
    success_rate: float
    low: float
    """With `high`, the 95% interval."""
    high: float
    mean_reward: float | None = None
    reward_low: float | None = None
    """With `reward_high`, its 95% interval. None if equal rewards leave the scale unknown."""
    reward_high: float | None = None
    scores: dict[str, float] = {}
    """Each component's mean, over the episodes that have it."""


class Change(Struct, frozen=True):
    """A difference on the same `n` instances, with its paired 95% interval."""

    n: int
    difference: float
    low: float
    high: float


class Fate(Struct, frozen=True):
    """Scored episodes that came to the same end."""

    fate: Literal["trained", "waiting", "stale", "filtered"]
    reason: str
    """Why they were filtered."""
    n: int
    mean_steps: float
    mean_reward: float


class Rate(Struct, frozen=True):
    n: int
    success_rate: float
    given_up: int = 0
    """Episodes that were planned and never scored. They are in neither `n` nor the rate."""
    mean_reward: float | None = None


class Period(Struct, frozen=True):
    """A stretch of a run in which episodes had the same settings and the same list of tasks."""

    started_at: float
    """0 for the first."""
    changed: list[str]
    """What differs from the period before: keys of the config, "tasks" or "code"."""
    n: int
    """Scored episodes."""
    success_rate: float | None
    mean_reward: float | None = None


class Incident(Struct, frozen=True):
    """A failure after which a supervised part was restarted."""

    time: float
    source: str
    error: ErrorDict


class Event(Struct, frozen=True):
    """A line of the run's log."""

    kind: str
    time: float
    level: Literal["info", "warning", "error"]
    message: str
    """What `dart run` would print, if anything."""
    data: dict[str, Any]


class Summary(Struct, frozen=True, kw_only=True):
    """Where a run stands. `dart status --json` prints it and `dart.run` returns it."""

    state: RunState
    model: str
    episodes: Counts
    success_rate: float | None = None
    """Of all scored episodes, for training and evaluation alike."""
    by_tag: dict[str, Rate] = {}
    """Scored episodes by their task's tags, with "other" for the rest. Empty if no task has any."""
    policy_version: int = 0
    evals: list[Evaluation] = []
    change: Change | None = None
    """Of the success rate, from the first evaluation to the last."""
    checkpoint: str | None = None
    """The folder of the newest weights."""
    best_checkpoint: str | None = None
    """Of the trained version whose evaluation has the highest mean reward."""
    metrics: dict[str, float] = {}
    """Of the newest update."""
    fates: list[Fate] = []
    """Empty for a run that only collects."""
    skews: list[str] = []
    """How stale or filtered episodes clearly differ from trained ones."""
    pool_episodes: int = 0
    """How many times the experience pool added an episode to an update."""
    groups: dict[str, int] = {}
    """How many training groups are in each state."""
    set_aside: dict[str, str] = {}
    """Tasks that were not played in full, each with the reason."""
    last_fault: ErrorDict | None = None
    incidents: list[Incident] = []
    error: ErrorDict | None = None
    """What stopped a failed run."""
    given_up: int = 0
    """Episodes that their groups ended without. `success_rate` leaves them out."""
    periods: list[Period] = []
    """Empty unless a resume changed the tasks, or how episodes are played or scored."""
    mean_reward: float | None = None
    """Of the same episodes as `success_rate`."""
    reward_low: float | None = None
    """With `reward_high`, its 95% interval. None if the rewards are all equal, or all 0 or 1."""
    reward_high: float | None = None
    scores: dict[str, float] = {}
    """Each component's mean, over the episodes that have it."""
    reward_change: Change | None = None
    """Of the mean reward, from the first evaluation to the last."""
    rewards_are_binary: bool = True
    """Whether every reward is 0 or 1."""
    success_at: float = SUCCESS
    """The least reward that these figures count as a success."""
    success_at_is_set: bool = False
    """Whether the config chose that."""
    warmup_version: int = 0
    """The warm-up's newest version, or 0 if there is none."""
    rl_change: Change | None = None
    """Of the success rate, from the evaluation after the warm-up to the last."""
    rl_reward_change: Change | None = None
    """Of the mean reward, between the same two."""
