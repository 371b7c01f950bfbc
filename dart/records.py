"""The records that dart's parts exchange and store. Times are seconds since the Unix epoch."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from dart.actors import ErrorDict

Split = Literal["train", "eval"]
"""Whether an episode is played for training or for an evaluation."""
Outcome = Literal["running", "scored", "fault", "cancelled"]
"""The state of an attempt. Only a `scored` one has a reward."""
Ending = Literal[
    "done", "finished", "gave_up", "max_steps", "context_full", "garbled", "max_tokens"
]
"""Why an episode ended.

`done` means that the environment ended it. `finished` and `gave_up` mean that the agent did.
`max_steps`, `context_full` and `max_tokens` name the limit that it reached. `garbled` is a reply
that could not be parsed, which ends an episode only with `osworld.upstream_rules`.
"""
RunState = Literal["running", "finished", "interrupted", "failed", "crashed"]
"""The state of a run. A fault stopped a `failed` one, and a `crashed` one died without notice."""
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
"""How far a group has come on its way to the learner, or why it was dropped."""

SUCCESS = 1.0
"""The default of `rollout.success_at`: an episode succeeds when its reward is at least this."""

NOTCH_PIXELS = 100
"""The pixels that one notch of the mouse wheel stands for."""


class Task(Struct, frozen=True):
    """Something for an agent to do, which an environment can set up and score."""

    id: str
    data: dict[str, Any] = {}
    """Whatever the environment needs to set the task up."""
    tags: tuple[str, ...] = ()
    """Labels by which reports break down their figures."""
    unsupported: str = ""
    """The reason why the task cannot run, if there is one. The task is then set aside."""
    domain: str = ""
    """The task's domain. `dart eval` reports each one apart, and `data.weights` weighs them."""
    varies: bool = False
    """Whether each seed gives another instance. If not, all its episodes repeat one instance."""
    splits: tuple[Split, ...] = ()
    """The splits whose table has this row: "train" for `tasks.file`, and "eval" for `eval.file`."""


class Action(Struct, frozen=True, omit_defaults=True):
    """One thing that an agent does, such as a click. Points are in screen pixels.

    `kind` is UI-TARS's name for the action, if UI-TARS has it. docs/runs.md lists the kinds.
    """

    kind: str
    x: float | None = None
    y: float | None = None
    to_x: float | None = None
    to_y: float | None = None
    text: str | None = None
    keys: tuple[str, ...] = ()
    """The keys to press. On a click or a scroll, they are held during it."""
    direction: str | None = None
    notches: float | None = None
    """How far a scroll turns the wheel. None leaves that to the environment."""
    seconds: float | None = None
    """How long a wait lasts. None leaves that to the environment."""
    button: str | None = None
    """The button of a `mousedown` or `mouseup`: "middle" or "right". None is the left one."""


class Element(Struct, frozen=True):
    """Something on the screen that can be acted on by name."""

    label: str
    x: float
    y: float
    state: str = ""


class Observation(Struct, frozen=True):
    """What an environment shows the agent before a step."""

    instruction: str
    text: str = ""
    elements: tuple[Element, ...] = ()
    screenshot: bytes | None = None
    """The screen, as the bytes of a PNG file."""
    cursor: tuple[float, float] | None = None
    """The mouse pointer's position. Unless the environment sets it, dart fills in the point where
    an action last put the pointer."""
    shell_output: str = ""
    """What the last reply's shell commands printed, cut short. dart fills it in."""
    screen_size: tuple[int, int] | None = None
    """The real screen's width and height, if dart has shrunk the screenshot."""


class Image(Struct, frozen=True):
    """A reference to a stored screenshot, by the hash of its file."""

    sha256: str
    width: int
    height: int


class ToolCall(Struct, frozen=True):
    """A model's call of a tool."""

    id: str
    name: str
    arguments: str
    """The arguments, as JSON text."""


class Message(Struct, frozen=True, omit_defaults=True):
    """One turn of a prompt. Its parts are texts and images."""

    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[str | Image, ...]
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    """The call that a tool's message answers."""
    reasoning: str = ""
    """An assistant's reasoning, which the chat template shows or leaves out."""


class Step(Struct, frozen=True, kw_only=True):
    """One prompt and the model's reply, exactly as it was sampled."""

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
    """When the screen had settled. From then until `started_at`, the step waited for a model
    slot."""
    server: str = ""
    """The model server that answered."""
    prompt: list[Message]
    screenshot: Image | None = None
    actions: list[Action] = []
    tools: list[dict[str, Any]] = []
    """The tools that your own agent offered, as it described them."""
    tool_calls: list[ToolCall] = []
    """The tool calls in the reply. Their text is in `token_ids`, but not in `reply`."""
    token_texts: list[str] = []
    """Each of `token_ids` as text, if the server said. Part of a character shows as U+FFFD."""
    reasoning: str = ""
    """The model's reasoning before its answer. If the server gave it inline, `reply` has it too."""
    clamped: bool = False
    """Whether the reply named a point off the screen, and `actions` has the nearest one on it."""
    sent_prompt: list[Message] | None = None
    """The prompt as dart rewrote it for a chat template that cannot show tools or a system message.

    It is empty if `prompt` was sent as it is, and None if the run did not record it.
    """


class Sample(Struct, frozen=True):
    """A step as the learner gets it: the token ids of its prompt and reply, and its images."""

    prompt: Sequence[int]
    reply: list[int]
    logprobs: list[float] = []
    """The model server's logprob of each reply token. A sample from the experience pool has none,
    and no version."""
    images: list[Image] = []
    version: int | None = None


class Group(Struct, frozen=True, kw_only=True):
    """The episodes on one instance of a task, whose rewards are compared with each other."""

    id: str
    split: Split
    task_id: str
    seed: int
    size: int
    max_steps: int | None = None
    """The group's own step limit, if it has one in place of `rollout.max_steps`."""
    eval_version: int | None = None
    """The version that an evaluation is pinned to."""
    exam: str | None = None
    """A fingerprint of an evaluation's tasks and settings. Two evaluations can be compared only if
    theirs are equal."""


class Episode(Struct, kw_only=True):
    """One attempt at an episode, with its steps and its outcome.

    `member` is the episode's place in its group. After a fault, that member gets another attempt.
    """

    id: str
    task_id: str
    split: Split
    group_id: str
    member: int
    seed: int
    started_at: float
    ended_at: float | None = None
    marks: dict[str, float] = {}
    """When it was `booting`, `booted` (a VM only), `opened`, `scoring` and `scored`.

    With a judge or `reward.episode`, `rewarded` is when those had given the final reward.
    """
    instruction: str = ""
    outcome: Outcome = "running"
    ending: Ending | None = None
    reward: float | None = None
    fault: ErrorDict | None = None
    steps: list[Step] = []
    pruned: bool = False
    """Whether its steps and screenshots were deleted, to stay within `store.keep_gib`."""
    scores: dict[str, float] = {}
    """The reward's named components."""
    step_rewards: list[float] = []
    """The part of `reward` that each step earned, if steps have rewards. The rest is earned at the
    end."""
    verdict: str = ""
    """The judge's answer, with its reasoning."""


class Version(Struct, frozen=True, kw_only=True):
    """The result of one update. Version 0, the base model, has no record."""

    number: int
    name: str
    """The version's name on the model servers. It includes a hash of the weights."""
    started_at: float
    ended_at: float
    episodes: int
    staleness: int
    """How many versions the oldest trained step lay behind the weights that it updated."""
    metrics: dict[str, float]


class Counts(Struct):
    """The number of attempts with each outcome."""

    scored: int = 0
    fault: int = 0
    cancelled: int = 0
    running: int = 0


class Evaluation(Struct, frozen=True):
    """The result of evaluating one version."""

    version: int
    n: int
    """The number of episodes that were scored, out of `planned`."""
    planned: int
    success_rate: float
    low: float
    """The lower end of the success rate's 95% interval. `high` is the upper end."""
    high: float
    mean_reward: float | None = None
    reward_low: float | None = None
    """The lower end of the mean reward's 95% interval. It is None if all rewards are equal, since
    their scale is then unknown."""
    reward_high: float | None = None
    scores: dict[str, float] = {}
    """Each component's mean, over the episodes that have it."""


class Change(Struct, frozen=True):
    """The difference between two evaluations on the same `n` instances.

    `low` and `high` are the ends of its paired 95% interval.
    """

    n: int
    difference: float
    low: float
    high: float


class Fate(Struct, frozen=True):
    """The number and the means of the scored episodes that had the same fate."""

    fate: Literal["trained", "waiting", "stale", "filtered"]
    reason: str
    """The reason why the episodes were filtered, if they were."""
    n: int
    mean_steps: float
    mean_reward: float


class Rate(Struct, frozen=True):
    """The success rate and the mean reward of `n` scored episodes."""

    n: int
    success_rate: float
    given_up: int = 0
    """Episodes that were planned and never scored. They are in neither `n` nor the rate."""
    mean_reward: float | None = None


class Period(Struct, frozen=True):
    """A stretch of a run in which episodes had the same settings and the same list of tasks."""

    started_at: float
    """When the period began. It is 0 for the first period."""
    changed: list[str]
    """What differs from the period before: keys of the config, "tasks" or "code"."""
    n: int
    """The number of scored episodes."""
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
    """The share of successes among all scored episodes, of training and evaluation alike."""
    by_tag: dict[str, Rate] = {}
    """Scored episodes by their task's tags, with "other" for the rest. Empty if no task has any."""
    policy_version: int = 0
    evals: list[Evaluation] = []
    change: Change | None = None
    """The change in the success rate from the first evaluation to the last."""
    checkpoint: str | None = None
    """The folder of the newest weights."""
    best_checkpoint: str | None = None
    """The folder of the trained version whose evaluation has the highest mean reward."""
    metrics: dict[str, float] = {}
    """The metrics of the newest update."""
    fates: list[Fate] = []
    """What became of the scored episodes. It is empty for a run that only collects."""
    skews: list[str] = []
    """Sentences on how stale or filtered episodes clearly differ from trained ones."""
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
    """The number of episodes that were planned and never scored. `success_rate` leaves them out."""
    periods: list[Period] = []
    """The run's periods, if a resume changed the tasks or how episodes are played or scored."""
    mean_reward: float | None = None
    """The mean reward of the same episodes as `success_rate`."""
    reward_low: float | None = None
    """The lower end of the mean reward's 95% interval. It is None if the rewards are all equal, or
    all 0 or 1."""
    reward_high: float | None = None
    scores: dict[str, float] = {}
    """Each component's mean, over the episodes that have it."""
    reward_change: Change | None = None
    """The change in the mean reward from the first evaluation to the last."""
    rewards_are_binary: bool = True
    """Whether every reward is 0 or 1."""
    success_at: float = SUCCESS
    """The least reward that these figures count as a success."""
    success_at_is_set: bool = False
    """Whether the config set `rollout.success_at`."""
    warmup_version: int = 0
    """The warm-up's newest version, or 0 if there is none."""
    rl_change: Change | None = None
    """The change in the success rate from the evaluation after the warm-up to the last one."""
    rl_reward_change: Change | None = None
    """The change in the mean reward from the evaluation after the warm-up to the last one."""
