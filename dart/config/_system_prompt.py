"""The user's own system prompt for one of dart's agents, from `agent.options`."""

from pathlib import Path

from msgspec.structs import replace

from dart.config._code import place_of
from dart.config._kinds import built_in_needs
from dart.config._problems import ConfigError, read_text
from dart.config._schema import Config

_TEXT = "system_prompt"
_FILE = "system_prompt_file"
SYSTEM_PROMPT_OPTIONS = (_TEXT, _FILE)


def system_prompt_of(config: Config) -> str:
    """Return the user's system prompt, or empty text if there is none. Raises `ConfigError`."""
    options = config.agent.options
    place = place_of(config, "agent.options")
    for name in SYSTEM_PROMPT_OPTIONS:
        if name in options and not (isinstance(options[name], str | Path) and options[name]):
            raise ConfigError(f"{place} has {name} = {options[name]!r}. Give text in quotes.")
    if _FILE not in options:
        return str(options.get(_TEXT, ""))
    if _TEXT in options:
        raise ConfigError(f"{place} has both {_TEXT} and {_FILE}. Keep one.")
    folder = config.origin.file.parent if config.origin.file else Path()
    try:
        return _read_prompt(folder / Path(options[_FILE]).expanduser())
    except (ValueError, RuntimeError):  # a null character, or the home of an unknown user
        raise ConfigError(f"{place} has a {_FILE} that is no path. Correct it.") from None
    except ConfigError as error:
        raise ConfigError(f"{place} has the {_FILE} {error}") from None


def with_system_prompt(config: Config) -> Config:
    """Return `config` with the prompt's text in place of its file's name.

    The file is thereby read once, and what it holds enters every fingerprint of the options.
    """
    if _FILE not in (built_in_needs("agent", config.agent.kind).options or ()):
        return config
    prompt = system_prompt_of(config)
    if _FILE not in config.agent.options:
        return config
    options = {name: value for name, value in config.agent.options.items() if name != _FILE}
    return replace(config, agent=replace(config.agent, options=options | {_TEXT: prompt}))


def _read_prompt(path: Path) -> str:
    if path.suffix == ".py":
        raise ConfigError(f"{path}: is a program. Copy its prompt into a text file, and name that.")
    prompt = read_text(path, max_mib=1)
    if not prompt.strip():
        raise ConfigError(f"{path}: is empty. Write the prompt into it.")
    return prompt
