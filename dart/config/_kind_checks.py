"""Settings that conflict with what the agent or the environment declares."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from dart._support.blame import PluginError, raised_by, wrong_result
from dart.config._code import names_code
from dart.config._kinds import (
    NO_ENVIRONMENT,
    SHORT_NAMES,
    Role,
    built_in_needs,
    is_built_in,
    kind_of,
)
from dart.config._needs import RESERVED_SETTINGS, Conflicts, Needs
from dart.config._problems import ConfigError, Conflict, suggest
from dart.config._schema import Config

Result = TypeVar("Result")

_ANY_CODE = {"agent": "package.module:function", "env": "package.module:factory"}
_ONLY_FOR_OWN_AGENT = "is only for your own agent, with no env.kind. Remove it."
_USE_EPISODE_REWARD = (
    "is only for your own agent, with no env.kind. To change an environment's score, name a "
    "function of the episode in reward.episode."
)


def kind_conflicts(config: Config) -> Iterator[Conflict]:
    """Yield the conflicts that show without importing a plug-in. `load_plugins` finds the rest."""
    for role in ("env", "agent"):
        kind = kind_of(config, role)
        if is_built_in(config, role):
            yield from declared_conflicts(config, role, built_in_needs(role, kind))
        elif not names_code(kind):
            choices = {*SHORT_NAMES[role], _ANY_CODE[role]} - {NO_ENVIRONMENT}
            yield (f"{role}.kind",), f"cannot be {kind!r}. {suggest(kind, choices)}"
    plays_alone = built_in_needs("agent", config.agent.kind).plays_alone
    if config.uses_gateway and is_built_in(config, "agent") and not plays_alone:
        yield ("env.kind", "agent.kind"), 'can be "none" only for your own agent. Set agent.kind.'
    if config.agent.reward and not (config.uses_gateway or plays_alone):
        yield ("agent.reward", "agent.kind"), _USE_EPISODE_REWARD


def declared_conflicts(config: Config, role: Role, needs: Needs) -> Iterator[Conflict]:
    """Yield the settings that the agent or the environment with these needs cannot work with."""
    kind = kind_of(config, role)
    if needs.conflicts:
        yield from _own_conflicts(config, needs.conflicts)
    if needs.plays_alone and not config.uses_gateway:
        yield ("env.kind", "agent.kind"), f"is set, and {kind} plays without one. Remove it."
    if needs.screenshots and config.env.observe == "text":
        yield ("env.observe",), f'cannot be "text", since {kind} needs screenshots. Remove it.'
    if needs.image_settings:
        yield from _processor_conflicts(config, kind, _image_keys(config, needs.image_settings))
    if role == "env":
        yield from _task_conflicts(config, needs)
    yield from _unread_settings(config, role, needs)
    yield from unread_options(config, role, needs)


def unread_options(config: Config, role: Role, needs: Needs) -> Iterator[Conflict]:
    """Yield a conflict if the role's `options` hold a key that it does not read."""
    if needs.options is None:
        return
    keys = (f"{role}.options", f"{role}.kind")
    kind = kind_of(config, role)
    unread = [name for name in getattr(config, role).options if name not in needs.options]
    if unread and needs.options:
        advice = suggest(unread[0], needs.options)
        yield keys, f"has {unread[0]!r}, which {kind} does not take. {advice}"
    elif unread:
        yield keys, f"is set, and {kind} takes no options. Remove it."


def _own_conflicts(config: Config, conflicts: Conflicts) -> Iterator[Conflict]:
    for found in _ask("conflicts", conflicts, lambda: list(conflicts(config) or ())):
        match found:
            case (str(key), str(problem)):
                yield (key,), problem
            case ((str(), *_) as keys, str(problem)):
                yield tuple(keys), problem
            case _:
                expected = 'pairs such as ("env.urls", "is missing. Add the server.")'
                raise _mistake(wrong_result("Needs.conflicts", conflicts, repr(found), expected))


def _image_keys(config: Config, image_settings: Callable[[Config], object]) -> list[str]:
    settings = _ask("image_settings", image_settings, lambda: image_settings(config))
    if not isinstance(settings, Mapping):
        expected = "a dict of the image processor's settings"
        raise _mistake(
            wrong_result("Needs.image_settings", image_settings, repr(settings), expected)
        )
    return list(settings)


def _ask(field: str, function: Callable[..., object], call: Callable[[], Result]) -> Result:
    try:
        return call()
    except ConfigError:
        raise
    except Exception as exception:
        raise _mistake(raised_by(f"Needs.{field}", function, exception)) from exception


def _mistake(error: PluginError) -> ConfigError:
    return ConfigError(str(error))


def _unread_settings(config: Config, role: Role, needs: Needs) -> Iterator[Conflict]:
    for key, refusal in RESERVED_SETTINGS.items():
        section, name = key.split(".")
        owner = "agent" if section == "agent" else "env"
        is_set = getattr(getattr(config, section), name)
        if is_set and owner == role and key not in (needs.reads or ()):
            yield (key, f"{role}.kind"), refusal


def _processor_conflicts(config: Config, kind: str, taken: list[str]) -> Iterator[Conflict]:
    for key in config.policy.processor:
        if any(name in key for name in taken):
            advice = "Use policy.max_pixels." if "pixels" in key else "Remove it."
            yield ("policy.processor",), f"sets {key}, which {kind} sets itself. {advice}"


def _task_conflicts(config: Config, needs: Needs) -> Iterator[Conflict]:
    tasks = config.tasks
    if not needs.task_table:
        if tasks.generator:
            yield ("tasks.generator", "agent.kind", "env.kind"), _ONLY_FOR_OWN_AGENT
    elif tasks.names:
        player = "your own agent" if config.uses_gateway else config.env.kind
        yield ("tasks.names",), f"cannot serve {player}. Name a table with tasks.file."
    elif not (tasks.file or tasks.generator):
        yield (
            ("tasks.file", "tasks.generator", "tasks.names"),
            'is missing. Add file = "tasks.jsonl" under [tasks], or a JSON, CSV or Parquet file.',
        )
    if needs.task_table and tasks.generator and not names_code(tasks.generator):
        yield ("tasks.generator",), 'must look like "package.module:function". Correct it.'
