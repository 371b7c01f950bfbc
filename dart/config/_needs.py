"""What an agent or an environment declares, so that nothing has to ask which kind it is."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar

from dart.config._fields import FIELDS
from dart.config._problems import EXTRAS, ConfigError, suggest
from dart.config._schema import Config

Code = TypeVar("Code", bound=Callable[..., Any])
Conflicts = Callable[[Config], Iterable[tuple[str | tuple[str, ...], str]]]

RESERVED_SETTINGS = {
    "agent.command": 'needs kind = "command" under [agent]. Add it.',
    "osworld.upstream_rules": 'needs env.kind = "osworld". Remove it.',
    "osworld.docker": 'needs env.kind = "osworld". Remove it.',
}
"""The settings that are refused unless `Needs.reads` has them, each with its refusal."""

_CHOICES: dict[str, Collection[str]] = {
    "extras": EXTRAS,
    "reads": [f"{section}.{name}" for section, names in FIELDS.items() for name in names],
    "typical_times": ("boot", "setup", "act", "score", "stop"),
}
# No plain name, which a plug-in might use for something of its own.
_ATTRIBUTE = "__dart_needs__"


@dataclass(frozen=True, kw_only=True, eq=False)
class Needs:
    """What an agent or an environment needs from dart. Every field is optional.

    Use it as a decorator on the class or function that `agent.kind` or `env.kind` names.

    A subclass inherits the declaration unless it has its own. Where the agent and the environment
    declare the same field, the agent's counts. However, their `extras` add up, and each keeps its
    own `options`, `reads`, `defaults` and `conflicts`.
    """

    screenshots: bool = False
    """Whether observations must have screenshots. `config.uses_screenshots` is then true, and the
    model servers must take images."""
    screen_size: tuple[int, int] | None = None
    """The width and height of a screenshot. dart tests the model servers with an image of this
    size, and estimates the disk space from it."""
    image_settings: Callable[[Config], Mapping[str, Any]] | None = None
    """A function from the config to settings of the model's image processor, which dart gives to
    its servers and the learner. If they include `max_pixels`, dart refuses a Qwen2.5-VL server that
    resizes differently."""
    image_multiple: Callable[[Config], int] | None = None
    """A function from the config to the number that the model rounds an image's sides to. When dart
    shrinks a screenshot, it makes the sides multiples of that number."""
    shell: bool = False
    """Whether the agent gives `shell` actions, or the environment has
    `async def run_shell(command) -> str`. If both declare it and `agent.allow_shell` is on, the
    next observation has the command's output as `shell_output`."""
    never_ends: bool = False
    """Whether the environment leaves it to the agent to say that an episode is over. The `plain`
    agent then has the command `done`."""
    training_reply: Callable[[str], str] | None = None
    """A function that restores what the server left out of a reply's text, such as special tokens.
    The experience pool applies it to imported replies before it tokenizes them. `dart export`
    imports no plug-in, so it warns that it has not applied the function."""
    plays_alone: bool = False
    """Whether the agent is a function that plays whole episodes, as in docs/agents.md. An
    `env.kind` is then refused."""
    task_table: bool = False
    """Whether the environment's tasks are the rows of a task table, and not a list of names. Each
    row is then in `task.data`."""
    options: Collection[str] | None = None
    """The keys that its `options` table may have. Any other is refused. None allows every key."""
    reads: Collection[str] | None = None
    """The settings that the agent or environment follows, such as `["env.urls"]`. Unless they are
    listed, `agent.command`, `osworld.upstream_rules` and `osworld.docker` are refused, and the
    other settings that dart leaves to an agent or an environment get a warning that they have no
    effect. None stands for `tasks.root`, all of `[env]` but `browser`, `agent.max_images` and
    `agent.drop_images`."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Defaults that replace dart's, such as `{"rollout.max_steps": 10}`. They may be for keys of
    `[tasks]`, `[env]`, `[osworld]`, `[agent]`, `[policy]` and `[rollout]`, other than the kinds,
    the model and its family. A value may use `${NAME}`, and is left out if that variable is not
    set. A default does not apply to a key that the file or `--set` has, or that a program has
    changed from dart's own default."""
    conflicts: Conflicts | None = None
    """A function from the config to the settings that the agent or environment cannot work with.
    Each is a key and the rest of a sentence, such as `("env.urls", "is missing. Add the
    server.")`."""
    extras: Collection[str] = ()
    """The optional extras of dart that must be installed, such as `["browser"]`."""
    slot_name: str = "environment"
    """The viewer's word for the thing that one episode occupies, such as `"VM"`."""
    off_screen: Literal["clamped", "ignored"] | None = None
    """What the environment does with a point off its screen, so that the viewer can say so."""
    limits_starts: bool = False
    """Whether the environment keeps to `env.max_starting`, which `dart plan` then simulates."""
    typical_times: Mapping[str, float] = field(default_factory=dict)
    """The median seconds to `boot`, `setup`, `act`, `score` and `stop`, which `dart plan`
    assumes."""

    def __post_init__(self) -> None:
        if flaws := list(_flaws(self)):
            caller = sys._getframe(2)
            place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
            raise ConfigError(*(f"{place}: Needs.{flaw}" for flaw in flaws))

    def __call__(self, code: Code) -> Code:
        """Declare these needs for a class or a function, and return it."""
        setattr(code, _ATTRIBUTE, self)
        return code


def _flaws(needs: Needs) -> Iterator[str]:
    """Yield what is wrong with a declaration, starting with the field's name."""
    for name in ("image_settings", "image_multiple", "training_reply", "conflicts"):
        function = getattr(needs, name)
        if function is not None and not callable(function):
            yield f"{name} must be a function."
    for name in ("defaults", "typical_times"):
        if not isinstance(getattr(needs, name), Mapping):
            yield f"{name} must be a dict."
            return
    for name in ("options", "reads", "extras"):
        if isinstance(getattr(needs, name), str):
            yield f"{name} must be a list of names. Put it in brackets."
            return
    if needs.screen_size is not None and not _is_size(needs.screen_size):
        yield "screen_size must be a width and a height in pixels, such as (1280, 720)."
    if needs.off_screen not in (None, "clamped", "ignored"):
        yield 'off_screen must be "clamped" or "ignored".'
    if not all(map(_is_duration, needs.typical_times.values())):
        yield "typical_times must hold seconds, from 0 to 1e9."
    for name, known in _CHOICES.items():
        for given in getattr(needs, name) or ():
            if given not in known:
                yield f"{name} cannot hold {given!r}. {suggest(str(given), known)}"


def _is_duration(seconds: object) -> bool:
    return isinstance(seconds, int | float) and 0 <= seconds <= 1e9


def _is_size(size: object) -> bool:
    if not isinstance(size, tuple | list) or len(size) != 2:
        return False
    return all(isinstance(side, int) and side > 0 for side in size)


NO_NEEDS = Needs()


def declared_by(code: object) -> Needs:
    """Return what a class or a function has declared, which may be nothing."""
    if isinstance(code, partial) and not hasattr(code, _ATTRIBUTE):
        return declared_by(code.func)
    return getattr(code, _ATTRIBUTE, NO_NEEDS)
