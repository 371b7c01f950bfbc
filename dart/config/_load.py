"""From a TOML file and `--set` overrides to a checked `Config`."""

import re
import tomllib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, get_origin

import msgspec
from msgspec.structs import FieldInfo, replace

from dart.actors import keep_secret
from dart.config._checks import find_conflicts
from dart.config._code import hash_code
from dart.config._defaults import with_defaults
from dart.config._fields import FIELDS, accepts, convert, default_of, explain, split_at_commas
from dart.config._kinds import NO_ENVIRONMENT, built_in_needs, may_play_alone
from dart.config._learning_checks import with_method_defaults
from dart.config._nesting import TOO_DEEP, has_too_long_key, is_too_deep
from dart.config._problems import ConfigError, read_text, suggest
from dart.config._rubric import with_rubric
from dart.config._schema import OPTIONAL_SECTIONS, SECTIONS, Config, Origin
from dart.config._system_prompt import with_system_prompt
from dart.config._variables import UNSTORED, UnsetVariable, expand, read_variables, secrets_in

_MAX_PROBLEMS = 50


def load_config(path: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Read and check a config file. Each override is `section.key=value`, as for `--set`.

    Raises `ConfigError` with every problem that it finds. It does not import your own code.
    """
    return _Loader(Path(path)).load(overrides)


def read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    text = read_text(path, max_mib=1)
    try:
        return text, _parse(text)
    except RecursionError:
        raise ConfigError(f"{path}: {TOO_DEEP}. Flatten it.") from None
    except ValueError as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}. Correct that place.") from None


def _parse(toml: str) -> dict[str, Any]:
    if has_too_long_key(toml):
        raise RecursionError
    document = tomllib.loads(toml)
    if is_too_deep(document):
        raise RecursionError
    return document


class _Loader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._folder = path.absolute().parent
        self._text, self._document = read_toml(path)
        self._variables = read_variables(self._folder)
        self._overridden: set[str] = set()
        self._problems: dict[str, str] = {}

    def load(self, overrides: Iterable[str]) -> Config:
        for override in overrides:
            self._override(override)
        for name, table in self._document.items():
            if name not in SECTIONS:
                self._report(name, f"is not a section. {_suggest_key(name, SECTIONS)}")
            elif not isinstance(table, dict):
                self._report(name, f"is a section. Write [{name}] above its keys.")
        sections = {
            name: self._section(name)
            for name in SECTIONS
            if name not in OPTIONAL_SECTIONS or name in self._document
        }
        store_url = str(self._table("store").get("url", ""))
        written = tuple(f"{name}.{key}" for name in SECTIONS for key in self._table(name))
        origin = Origin(self._path.absolute(), store_url, written=written)
        config = self._with_built_in_defaults(Config(**sections, origin=origin))
        config = with_method_defaults(config)
        # A rejected value is replaced by its default, which must not cause a second complaint.
        rejected = set(self._problems)
        for keys, problem in find_conflicts(config):
            if rejected.isdisjoint(keys):
                self._report(keys[0], problem)
        config = replace(config, origin=replace(config.origin, code=hash_code(config)))
        if self._problems:
            raise ConfigError(*self._problems.values())
        return with_rubric(with_system_prompt(config))

    def _override(self, override: str) -> None:
        key, equals, text = (part.strip() for part in override.partition("="))
        section, _, name = key.partition(".")
        self._overridden |= {key} if section in self._document else {key, section}
        if not (equals and name):
            self._report(key, "is incomplete. Write --set section.key=value.")
            return
        field = FIELDS.get(section, {}).get(name)
        try:
            value = _parse(f"value = {text}")["value"]
        except RecursionError:
            self._report(key, f"{TOO_DEEP}. Flatten it.")
            return
        except ValueError:
            value = text
        if field is not None and not isinstance(value, str):
            value = text if accepts(field, "text") else value
        by_commas = field and get_origin(field.type) is tuple
        if key == "agent.command" and " " in str(value).partition(",")[0]:
            by_commas = False  # a shell's line, which is refused with the advice to give a list
        if field and by_commas and not isinstance(value, list):
            value = _list_in(value, text, field)
        if isinstance(table := self._document.setdefault(section, {}), dict):
            parent, dot, child = name.partition(".")
            if dot and isinstance(table.get(parent, {}), dict):
                table.setdefault(parent, {})[child] = value
            else:
                table[name] = value

    def _with_built_in_defaults(self, config: Config) -> Config:
        """The agent's come first, since they decide whether there is an environment."""
        if may_play_alone(config) and "env.kind" not in config.origin.written:
            config = replace(config, env=replace(config.env, kind=NO_ENVIRONMENT))
        config = with_defaults(config, "agent", built_in_needs("agent", config.agent.kind))
        return with_defaults(config, "env", built_in_needs("env", config.env.kind))

    def _table(self, section: str) -> dict[str, Any]:
        table = self._document.get(section)
        return table if isinstance(table, dict) else {}

    def _section(self, section: str) -> Any:
        known = FIELDS[section]
        values = {}
        for name, value in self._table(section).items():
            key = f"{section}.{name}"
            if key in UNSTORED:
                keep_secret(*secrets_in(value, self._variables))
            if name not in known:
                self._report(key, f"is not a setting. {_suggest_key(name, known)}")
                continue
            try:
                values[name] = convert(expand(value, self._variables), known[name])
            except UnsetVariable as unset:
                where = self._folder / ".env"
                self._report(
                    key, f"uses ${{{unset}}}, which is not set. Export it or add it to {where}."
                )
            except msgspec.ValidationError as error:
                self._report(key, explain(error, value, known[name]))
            except UnicodeError:  # an argument or a variable can hold any bytes
                self._report(key, "is not UTF-8 text. Correct it.")
        for name, field in known.items():
            if field.required and name not in values:
                self._report(
                    f"{section}.{name}", f'is missing. Add {name} = "..." under [{section}].'
                )
            values.setdefault(name, default_of(field))
            is_served = section == "judge" or (section == "teacher" and values.get("urls"))
            if not (is_served and name == "model"):  # only its server knows that name
                values[name] = self._anchor(name, values[name])
        return SECTIONS[section](**values)

    def _anchor(self, name: str, value: Any) -> Any:
        """Make paths relative to the config file."""
        if isinstance(value, Path):
            return (self._folder / _expand_home(value)).resolve()
        if isinstance(value, tuple):
            return tuple(self._anchor(name, item) for item in value)
        if name in ("model", "browser", "python", "vllm") and value and "\0" not in value:
            path = self._folder / _expand_home(Path(value))
            if value.startswith((".", "~")) or (
                (name == "model" or "/" in value) and _exists(path)
            ):
                return str(path.resolve()) if name == "model" else str(path)
        return value

    def _report(self, key: str, problem: str) -> None:
        place = "--set" if key in self._overridden else f"{self._path}{self._lines.get(key, '')}"
        self._problems.setdefault(key, f"{place}: {key} {problem}")
        if len(self._problems) == _MAX_PROBLEMS:
            last = f"{self._path}: may have more problems. Is it the right file?"
            raise ConfigError(*self._problems.values(), last)

    @cached_property
    def _lines(self) -> dict[str, str]:
        """The line of each key in the file, as `:N`."""
        section = ""
        lines: dict[str, str] = {}
        for number, line in enumerate(self._text.split("\n"), 1):
            if header := re.match(r"\s*\[\s*([\w.-]+)\s*]", line):
                found = section = header[1]
            elif assignment := re.match(r"\s*([\w.-]+)\s*=", line):
                found = f"{section}.{assignment[1]}".lstrip(".")
            else:
                continue
            lines.setdefault(found, f":{number}")
        return lines


def _list_in(value: Any, text: str, field: FieldInfo) -> list[str]:
    """Read an override for a list, which TOML took for one `value` or could not read."""
    is_misread = not isinstance(value, str) and accepts(field, ["text"])  # as 1.50 is for 1.5
    written = text if is_misread else str(value)
    return split_at_commas(written.strip("[]") if written.startswith("[") else written)


def _expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:  # no such user
        return path


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # too long to be a file name
        return False


def _suggest_key(name: str, known: Iterable[str]) -> str:
    if homes := [f"[{section}]" for section, keys in FIELDS.items() if name in keys]:
        return f"It belongs under {' or '.join(homes)}."
    return suggest(name, known)
