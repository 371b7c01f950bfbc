"""The whole config, and the settings of collecting episodes, with their defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from dart._support.images import MIN_PIXELS
from dart.config._learning import DataConfig, EvalConfig, TrainConfig
from dart.config._planning import PlanConfig
from dart.config._scoring import JudgeConfig, RewardConfig
from dart.config._section import Count, Name, NonNegative, Positive, Section, Whole
from dart.config._teaching import TeacherConfig, WarmupConfig


class RunConfig(Section, frozen=True, kw_only=True):
    dir: Path = Path("runs/default")
    """The run's folder. Running again on it resumes."""
    seed: Whole = 0
    """Fixes the order of tasks, their training instances and the sampling seeds."""
    backend: Literal["uvloop", "asyncio", "trio"] = "uvloop"
    """The event loop."""
    outage_timeout: Positive = 600
    """Seconds that a needed service may stay down before the run stops."""


class TasksConfig(Section, frozen=True, kw_only=True):
    names: tuple[Name, ...] = ()
    """The tasks, by name. For MiniWoB++ a name may be a pattern, and `["*"]` is all of them."""
    file: Path | None = None
    """A JSON list of names, or such lists by domain. For `web` and your own agent, a table."""
    generator: str = ""
    """`package.module:function` that gives the table's rows when there is no `file`."""
    root: Path | None = None
    """The folder of task definitions. For MiniWoB++, by default the installed pages."""


class EnvConfig(Section, frozen=True, kw_only=True):
    kind: Name = "miniwob"
    """`miniwob`, `web`, `desktop`, `gymnasium`, `osworld` or `package.module:factory`. For your
    own agent, by default `none`."""
    urls: tuple[str, ...] = ()
    """The environment's servers. For OSWorld, by default `OSWORLD_BASE_URL`, split at commas."""
    token: str = ""
    """The secret for those servers. For OSWorld, by default `OSWORLD_TOKEN`."""
    max_concurrent: Count = 8
    """Episodes at once. The servers' quota can lower it."""
    max_starting: Count = 4
    """Environments being started at once, on each server."""
    settle_after_reset: NonNegative = 60
    """The longest wait for a new screen to settle, in seconds; 0 for none."""
    settle_after_action: NonNegative = 2
    """The longest wait for the screen to settle after an action, in seconds; 0 for none."""
    timeout: Positive = 900
    """Seconds that starting, observing, acting or scoring may take before it is a fault."""
    observe: Literal["auto", "text", "screenshot"] = "auto"
    """What the agent is shown. `auto` is text for the plain agent outside OSWorld."""
    browser: str = ""
    """Chromium or Chrome, as a command or path. By default it is looked up on PATH."""
    options: dict[str, Any] = field(default_factory=dict)
    """Options of [`web`](web.md#options), [`desktop`](environments.md#options) or
    [`gymnasium`](environments.md#options), or free-form settings for your own environment."""
    reload: bool = True
    """Load a MiniWoB++ page anew for every episode. [Reusing it](environments.md#speed) is faster."""


class OsWorldConfig(Section, frozen=True, kw_only=True):
    upstream_rules: bool = False
    """Score and sleep as DART-GUI does, to compare with published numbers."""
    boot_timeout: Positive = 360
    """Seconds that a VM's start may take. The emulator server allows a boot 300."""
    python: str = ""
    """A Python that has `desktop-env`. By default dart installs one in `cache` when needed."""
    cache: Path = Path("~/.cache/dart")
    """For that installation and for the tasks' downloads. Runs can share it."""
    docker: bool = False
    """Start the VMs through Docker's API, with no emulator server. `DOCKER_HOST` applies."""
    image: Name = "happysixd/osworld-docker"
    """With `docker`, the image that runs a VM."""
    disk: Path | None = None
    """With `docker`, the VM's `Ubuntu.qcow2`. By default `dart prepare` fetches it into `cache`."""


class AgentConfig(Section, frozen=True, kw_only=True):
    kind: Name = "plain"
    """One of [dart's agents](formats.md), `chat`, or your own: `command` or `module:function`."""
    command: tuple[str, ...] = ()
    """The program and its arguments. It starts in the config's folder, once for each episode."""
    reward: str = ""
    """`module:function` or `file.py:function` that scores the answer. By default the agent does."""
    reward_process: Literal["auto", "worker", "dart"] = "auto"
    """Where that reward runs. `auto` takes worker processes, unless it is async or keeps state."""
    timeout: Positive = 300
    """Seconds that your agent may go on without a model call before it counts as hung."""
    spent_reward: Annotated[float, Meta(ge=-1e9, le=1e9)] = 0
    """The reward when your agent gives none as its calls, context or reply's tokens ran out."""
    max_images: Count = 5
    """Observations in a prompt, as screenshots or text, counting the current one."""
    drop_images: Count = 1
    """Observations dropped at once when that is full. With more, prompts share their start."""
    max_texts: Whole = 35
    """Earlier replies in a prompt of `uitars`, `qwen-xml` or `pyautogui`."""
    language: Name = "English"
    """Of UI-TARS's thoughts."""
    offer_call_user: bool = False
    """Adds `call_user()` to UI-TARS's prompt, so that it can give up on an infeasible task."""
    page_text: bool = True
    """Whether text observations show the page's text as well as its elements."""
    click_by: Literal["label", "point"] = "label"
    """How the clicker says where to click."""
    allow_shell: bool = False
    """Whether the model's `<bash>` blocks run, in an environment that offers a shell."""
    options: dict[str, Any] = field(default_factory=dict)
    """[Options of dart's agents](formats.md#options), or free-form settings for your own. With
    `chat`, keywords for the reward."""


class PolicyConfig(Section, frozen=True, kw_only=True):
    model: Name
    """A Hugging Face name, or the folder of a model, an adapter or a checkpoint. With `urls`, the
    name that the servers know."""
    builder: str = ""
    """A `module:function` that writes the folder `model`, if that does not exist yet."""
    family: str = ""
    """`module:Class` for an architecture that the learner and the embedded server do not know."""
    urls: tuple[str, ...] = ()
    """vLLM servers. With neither these nor `gpus`, dart starts its embedded server."""
    api_key: str = ""
    """The secret for those servers."""
    gpus: tuple[Whole, ...] = ()
    """dart starts a vLLM on each of these, numbered as by `nvidia-smi`."""
    tensor_parallel: Count = 1
    """GPUs for each of those servers."""
    vllm: Name = "vllm"
    """The program to start, as a command or path."""
    vllm_args: tuple[str, ...] = ()
    """More arguments for `vllm serve`."""
    start_timeout: Positive = 1800
    """Seconds that one of those servers may take to start."""
    max_pixels: Annotated[int, Meta(ge=MIN_PIXELS, le=10**9)] = 12_845_056
    """The most pixels of an image that the model sees. A larger one is shrunk."""
    processor: dict[str, Any] = field(default_factory=dict)
    """Settings of the model's image processor, for dart's servers and the learner alike."""
    template: dict[str, Any] = field(default_factory=dict)
    """Arguments for the model's chat template, such as `{ enable_thinking = false }`."""
    tool_parser: Name = "hermes"
    """How it writes tool calls: `hermes`, `pythonic`, `qwen3_xml`, or with `gpus` any of vLLM's."""
    max_concurrent: Count = 32
    """Model calls at once, over all servers."""
    max_tokens: Count = 500
    """The longest reply."""
    temperature: NonNegative = 1
    """For sampling. Training needs 1."""
    timeout: Positive = 300
    """Seconds that one model call may take."""
    device: Name = "auto"
    """The embedded server's torch device. `auto` takes CUDA, then MPS, then the CPU."""


class RolloutConfig(Section, frozen=True, kw_only=True):
    group_size: Count = 8
    """Episodes on each task instance."""
    max_steps: Count = 30
    """Replies in an episode. For your own agent, its budget of model calls."""
    passes: Count = 1
    """Times over the task list. Each pass draws new instances."""
    max_attempts: Count = 4
    """Faults of one episode, with every service up, before it is given up."""
    success_at: Annotated[float, Meta(ge=-1e9, le=1e9)] = 1
    """The least reward that counts as a success."""


class StoreConfig(Section, frozen=True, kw_only=True):
    url: str = ""
    """`mysql://user:password@host:port/database`. By default, SQLite in the run's folder."""
    keep_gib: Positive | None = None
    """Past this, the oldest screenshots and steps are deleted. By default all are kept."""


class MetricsConfig(Section, frozen=True, kw_only=True):
    tensorboard: bool = False
    """Write TensorBoard's files to `metrics/tensorboard` in `run.dir`."""
    wandb: str = ""
    """The Weights & Biases project to log to. Its own `WANDB_*` variables apply."""


class Origin(Struct, frozen=True):
    """Where a config came from, so that `status` can find the store's password again."""

    file: Path | None = None
    store_url: str = ""
    """As written, with `${NAME}` unexpanded."""
    code: tuple[str, ...] = ()
    """Hashes of the user's scripts that it names, as they were when it was loaded."""
    written: tuple[str, ...] = ()
    """The keys that the file and the overrides set, which no plug-in's default replaces."""
    start: str = ""
    """The run's own whole copy of `policy.model`, if that is an adapter or a checkpoint."""

    def __repr__(self) -> str:
        return f"<Origin {self.file}>"


class Config(Section, frozen=True, kw_only=True):
    policy: PolicyConfig
    run: RunConfig = RunConfig()
    tasks: TasksConfig = TasksConfig()
    env: EnvConfig = EnvConfig()
    osworld: OsWorldConfig = OsWorldConfig()
    agent: AgentConfig = AgentConfig()
    rollout: RolloutConfig = RolloutConfig()
    reward: RewardConfig = RewardConfig()
    judge: JudgeConfig | None = None
    store: StoreConfig = StoreConfig()
    warmup: WarmupConfig | None = None
    teacher: TeacherConfig | None = None
    train: TrainConfig | None = None
    """Without it, a run only collects."""
    data: DataConfig = DataConfig()
    eval: EvalConfig = EvalConfig()
    metrics: MetricsConfig = MetricsConfig()
    plan: PlanConfig = PlanConfig()
    origin: Origin = Origin()

    @property
    def model_to_load(self) -> str:
        """The whole weights of version 0: a folder or a Hugging Face name."""
        return self.origin.start or self.policy.model

    # These three import `_kinds` late, because it imports this module.

    @property
    def uses_screenshots(self) -> bool:
        """Whether observations have screenshots. To tell, it may import a plug-in."""
        from dart.config._kinds import needs_of

        return self.env.observe == "screenshot" or needs_of(self).screenshots

    @property
    def uses_gateway(self) -> bool:
        """Whether the user's own agent plays whole episodes, with no environment of dart's."""
        from dart.config._kinds import uses_gateway

        return uses_gateway(self)

    @property
    def image_settings(self) -> dict[str, Any]:
        """`policy.processor`, and the agent's own. To tell, it may import a plug-in."""
        from dart.config._kinds import needs_of

        declared = needs_of(self).image_settings
        return {**self.policy.processor, **(declared(self) if declared else {})}

    @property
    def loads_model(self) -> bool:
        """Whether dart's own torch code runs, as the learner or the embedded server."""
        return bool(self.train) or not (self.policy.urls or self.policy.gpus)


SECTIONS: dict[str, type[Section]] = {
    "run": RunConfig,
    "tasks": TasksConfig,
    "env": EnvConfig,
    "osworld": OsWorldConfig,
    "agent": AgentConfig,
    "policy": PolicyConfig,
    "rollout": RolloutConfig,
    "reward": RewardConfig,
    "judge": JudgeConfig,
    "store": StoreConfig,
    "warmup": WarmupConfig,
    "train": TrainConfig,
    "teacher": TeacherConfig,
    "data": DataConfig,
    "eval": EvalConfig,
    "metrics": MetricsConfig,
    "plan": PlanConfig,
}
OPTIONAL_SECTIONS = ("judge", "warmup", "train", "teacher")
"""These are None unless the config has them."""
