"""What an agent or an environment declares, so that nothing has to ask which kind it is."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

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
    """

    screenshots: bool = False
    """Whether observations have screenshots, whatever `env.observe` says."""
    screen_size: tuple[int, int] | None = None
    """The width and height of a screenshot, with which model servers are tried."""
    image_settings: Callable[[Config], Mapping[str, Any]] | None = None
    """Gives the settings of the model's image processor that the agent's points depend on."""
    image_multiple: Callable[[Config], int] | None = None
    """Gives what the model rounds an image's sides to. A shrunk screenshot gets such sides."""
    shell: bool = False
    """Whether the agent gives `shell` actions, or the environment has `run_shell` for them."""
    never_ends: bool = False
    """Whether the environment leaves it to the agent to say that an episode is over."""
    training_reply: Callable[[str], str] | None = None
    """Restores what the server left out of a stored reply, before it is tokenized again."""
    plays_alone: bool = False
    """Whether the agent plays whole episodes through the gateway, with no environment."""
    task_table: bool = False
    """Whether the environment's tasks are the rows of a table, and not a list of names."""
    options: Collection[str] | None = None
    """The keys of its `options` table. Any other key is refused. None takes all."""
    reads: Collection[str] | None = None
    """The settings that it follows, of those that dart leaves to an agent or an environment."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Its own defaults, by `section.key`. One whose `${NAME}` is not set is left out."""
    conflicts: Conflicts | None = None
    """Gives, for each setting that it cannot work with, the key and the rest of a sentence."""
    extras: Collection[str] = ()
    """The extras of dart's that must be installed."""
    slot_name: str = "environment"
    """What the viewer calls the thing that one episode occupies."""
    limits_starts: bool = False
    """Whether the environment keeps to `env.max_starting`, for `dart plan`."""
    typical_times: Mapping[str, float] = field(default_factory=dict)
    """Median seconds to `boot`, `setup`, `act`, `score` and `stop`, for `dart plan`."""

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
