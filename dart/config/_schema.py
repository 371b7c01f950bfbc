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
    """Where a run is kept, and how it is seeded and run."""

    dir: Path = Path("runs/default")
    """The folder that holds the run. Running again with the same folder resumes it."""
    seed: Whole = 0
    """The seed for the order of tasks, their training instances and the model's sampling."""
    backend: Literal["uvloop", "asyncio", "trio"] = "uvloop"
    """The event loop that dart runs on: `uvloop`, `asyncio` or `trio`."""
    outage_timeout: Positive = 600
    """Seconds that a needed service may stay down before the run stops."""


class TasksConfig(Section, frozen=True, kw_only=True):
    """The tasks to play. Give their names, a file or a generator."""

    names: tuple[Name, ...] = ()
    """The names of the tasks. For MiniWoB++ a name may be a pattern, and `["*"]` means all of
    them."""
    file: Path | None = None
    """A JSON file with a list of task names, or with one such list for each domain. For `web` and
    for your own agent, it is a [task table](agents.md#task-tables)."""
    generator: str = ""
    """A `module:function` that returns the rows of a task table. It is used when there is no
    `file`."""
    root: Path | None = None
    """The folder of task definitions. For MiniWoB++, the default is the installed pages."""


class EnvConfig(Section, frozen=True, kw_only=True):
    """The environment that the agent acts in."""

    kind: Name = "miniwob"
    """The environment: `miniwob`, `web`, `desktop`, `gymnasium`, `osworld`, or your own as
    `module:factory`. If your own agent plays whole episodes, the default is `none`."""
    urls: tuple[str, ...] = ()
    """The addresses of the environment's servers. For OSWorld, the default is `OSWORLD_BASE_URL`,
    split at commas."""
    token: str = ""
    """The secret that the environment's servers ask for. For OSWorld, the default is
    `OSWORLD_TOKEN`."""
    max_concurrent: Count = 8
    """The most episodes that are played at once. A VM quota on the servers can lower it."""
    max_starting: Count = 4
    """The most environments that may be starting at once on each server."""
    settle_after_reset: NonNegative = 60
    """The longest wait for an episode's first screen to stop changing, in seconds. With 0, dart
    does not wait."""
    settle_after_action: NonNegative = 2
    """The longest wait for the screen to stop changing after an action, in seconds. With 0, dart
    does not wait."""
    timeout: Positive = 900
    """Seconds that starting, observing, acting or scoring may take before it is a fault."""
    observe: Literal["auto", "text", "screenshot"] = "auto"
    """Whether the agent is shown `text` or a `screenshot`. With `auto`, it gets screenshots if the
    agent or the environment needs them, and text otherwise."""
    browser: str = ""
    """The command or path of Chromium or Chrome. By default, dart looks for one on PATH."""
    options: dict[str, Any] = field(default_factory=dict)
    """Options of [`web`](web.md#options), [`desktop`](environments.md#a-desktop-with-no-vm) or
    [`gymnasium`](environments.md#gymnasium), or free-form settings for your own environment."""
    reload: bool = True
    """Whether a [MiniWoB++](environments.md#miniwob) page is loaded again for every episode.
    Reusing the page is faster, but only right for pages that reset themselves completely."""


class OsWorldConfig(Section, frozen=True, kw_only=True):
    """How [OSWorld](osworld.md)'s VMs are started and its tasks are scored."""

    upstream_rules: bool = False
    """Use DART-GUI's scoring rules and fixed sleeps, to compare with its published numbers."""
    boot_timeout: Positive = 360
    """Seconds that starting a VM may take. The emulator server itself allows 300 for a boot."""
    python: str = ""
    """A Python interpreter that has `desktop-env`, OSWorld's grader. By default, dart installs one
    in `cache` when it is needed."""
    cache: Path = Path("~/.cache/dart")
    """The folder for the grader's installation and the tasks' downloads. Runs can share it."""
    docker: bool = False
    """Have dart start the VMs through Docker's API, with no emulator server. It follows
    `DOCKER_HOST`."""
    image: Name = "happysixd/osworld-docker"
    """The Docker image that runs a VM, when `docker` is on."""
    disk: Path | None = None
    """The path of the VM's `Ubuntu.qcow2`, when `docker` is on. By default, `dart prepare`
    downloads it into `cache`."""


class AgentConfig(Section, frozen=True, kw_only=True):
    """The agent, which writes the model's prompts and turns its replies into actions."""

    kind: Name = "plain"
    """One of [dart's agents](formats.md), `chat` for [a verl job](verl.md), or [your own
    agent](agents.md) as `command` or `module:function`."""
    command: tuple[str, ...] = ()
    """Your agent's program and its arguments. dart starts it in the config's folder, once for each
    episode."""
    reward: str = ""
    """A `module:function` or `file.py:function` that scores your agent's answer. Without it, the
    agent returns the reward itself."""
    reward_process: Literal["auto", "worker", "dart"] = "auto"
    """Where `agent.reward` runs: in `worker` processes, or in the `dart` process. `auto` uses
    workers, unless the function is async or keeps state."""
    timeout: Positive = 300
    """Seconds that your agent may go on without a model call before it counts as hung."""
    spent_reward: Annotated[float, Meta(ge=-1e9, le=1e9)] = 0
    """The reward of an episode in which your agent gave none, because it ran out of model calls or
    context, or its reply was cut off."""
    max_images: Count = 5
    """The most observations in a prompt, counting the current one. It applies to text observations
    as well as screenshots."""
    drop_images: Count = 1
    """How many old observations are dropped at once when a prompt has `max_images`. With more than
    1, consecutive prompts share their start, which is then computed only once."""
    max_texts: Whole = 35
    """The most earlier replies in a prompt of `uitars`, `qwen-xml` or `pyautogui`."""
    language: Name = "English"
    """The language in which UI-TARS is asked to write its thoughts."""
    offer_call_user: bool = False
    """Adds `call_user()` to UI-TARS's prompt, so that it can give up on an infeasible task."""
    page_text: bool = True
    """Whether the `plain` agent shows the page's text as well as its list of elements."""
    click_by: Literal["label", "point"] = "label"
    """Whether the `clicker` agent asks the model for a button's `label` or for a `point`."""
    allow_shell: bool = False
    """Whether the model's `<bash>` blocks run, in an environment that offers a shell."""
    options: dict[str, Any] = field(default_factory=dict)
    """[Options of dart's agents](formats.md#options), or free-form settings for your own. With
    `chat`, they are passed to the reward function as keyword arguments."""


class PolicyConfig(Section, frozen=True, kw_only=True):
    """The model that plays and is trained, and the servers that sample from it."""

    model: Name
    """A Hugging Face name, or the folder of a model, an adapter or a checkpoint. With `urls`, it is
    the name that those servers know the model by."""
    builder: str = ""
    """A `module:function` that writes the model's folder, if `model` names one that does not exist
    yet."""
    family: str = ""
    """A [model family](extending.md#a-model-family) as `module:Class`, for an architecture that the
    learner and the embedded server do not know."""
    urls: tuple[str, ...] = ()
    """The addresses of vLLM servers that you run yourself. With neither `urls` nor `gpus`, dart
    starts its embedded server."""
    api_key: str = ""
    """The API key of the servers at `urls`."""
    gpus: tuple[Whole, ...] = ()
    """The GPUs on which dart starts vLLM servers, numbered as by `nvidia-smi`."""
    tensor_parallel: Count = 1
    """The number of GPUs for each vLLM server that dart starts."""
    vllm: Name = "vllm"
    """The command or path with which dart starts vLLM."""
    vllm_args: tuple[str, ...] = ()
    """More arguments for `vllm serve`."""
    start_timeout: Positive = 1800
    """Seconds that a vLLM server may take to start."""
    max_pixels: Annotated[int, Meta(ge=MIN_PIXELS, le=10**9)] = 12_845_056
    """The most pixels of an image that the model sees. A larger one is shrunk."""
    processor: dict[str, Any] = field(default_factory=dict)
    """Settings of the model's image processor. dart gives the same ones to the servers that it
    starts and to the learner."""
    template: dict[str, Any] = field(default_factory=dict)
    """Arguments for the model's chat template, such as `{ enable_thinking = false }`."""
    tool_parser: Name = "hermes"
    """The format in which the model writes tool calls: `hermes`, `pythonic` or `qwen3_xml`. With
    `gpus`, it may be any of vLLM's parsers."""
    max_concurrent: Count = 32
    """The most model calls at once, over all servers. These are the model slots."""
    max_tokens: Count = 500
    """The most tokens in one reply."""
    temperature: NonNegative = 1
    """The sampling temperature. Training needs 1, so that the servers and the learner give logprobs
    of the same distribution."""
    timeout: Positive = 300
    """Seconds that one model call may take."""
    device: Name = "auto"
    """The embedded server's torch device. `auto` takes CUDA, then MPS, then the CPU."""


class RolloutConfig(Section, frozen=True, kw_only=True):
    """How many episodes are played, and how long each may be."""

    group_size: Count = 8
    """The number of episodes in a group, which all play the same instance of a task."""
    max_steps: Count = 30
    """The most replies in an episode. For your own agent, it is the most model calls."""
    passes: Count = 1
    """How many times the run goes through the task list. Each pass draws new instances."""
    max_attempts: Count = 4
    """How many faults one episode may have before it is given up. Faults during an outage are not
    counted."""
    success_at: Annotated[float, Meta(ge=-1e9, le=1e9)] = 1
    """The least reward that counts as a success."""


class StoreConfig(Section, frozen=True, kw_only=True):
    """Where episodes are stored, and how many are kept."""

    url: str = ""
    """A MySQL database, as `mysql://user:password@host:port/database`. By default, the store is
    SQLite in the run's folder."""
    keep_gib: Positive | None = None
    """The GiB of screenshots and steps to keep. Beyond that, the oldest are deleted. By default,
    all are kept."""


class MetricsConfig(Section, frozen=True, kw_only=True):
    """Where metrics are sent, besides the run's own log."""

    tensorboard: bool = False
    """Write TensorBoard's files to `metrics/tensorboard` in `run.dir`."""
    wandb: str = ""
    """The Weights & Biases project to log to. The usual `WANDB_*` variables apply."""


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
    """A run's checked settings, as `load_config` returns them. It cannot be changed.

    Each section of docs/config.md is an attribute, as in `config.rollout.group_size`. `train`,
    `warmup`, `teacher` and `judge` are None unless the config has them.
    """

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
    """The training settings. Without them, a run only collects episodes."""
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
        """Whether observations have screenshots. Reading it may import a plug-in."""
        from dart.config._kinds import needs_of

        return self.env.observe == "screenshot" or needs_of(self).screenshots

    @property
    def uses_gateway(self) -> bool:
        """Whether the user's own agent plays whole episodes, with no environment of dart's."""
        from dart.config._kinds import uses_gateway

        return uses_gateway(self)

    @property
    def image_settings(self) -> dict[str, Any]:
        """The image processor's settings: `policy.processor`, and those that the agent declares.

        Reading it may import a plug-in.
        """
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
