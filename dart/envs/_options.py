"""`env.options` of dart's own environments, each of which describes its keys in a struct."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import fields

from dart.config import Config, Conflict
from dart.config._fields import convert, explain

Options = TypeVar("Options", bound=Struct)


def read_options(config: Config, kind: type[Options]) -> Options:
    """Return the options. One that `option_conflicts` refuses has its default."""
    values = {}
    for field in fields(kind):
        try:
            values[field.name] = convert(config.env.options[field.name], field)
        except (KeyError, msgspec.ValidationError):
            continue
    return kind(**values)


def option_conflicts(config: Config, kind: type[Struct]) -> Iterator[Conflict]:
    """Yield a conflict for each option that has a wrong value."""
    for field in fields(kind):
        if field.name not in config.env.options:
            continue
        value = config.env.options[field.name]
        try:
            convert(value, field)
        except msgspec.ValidationError as error:
            yield ("env.options",), f"has {field.name}, which {explain(error, value, field)}"
