"""One setting's value: its default, its conversion, and why it was rejected."""

import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo, fields

from dart.config._problems import suggest
from dart.config._schema import SECTIONS, Config

FIELDS = {name: {key.name: key for key in fields(section)} for name, section in SECTIONS.items()}
"""Every setting, by section and name."""

_PLAIN_WORDS = {
    "`int`": "a whole number",
    "`int | null`": "a whole number",
    "`float`": "a number",
    "`float | null`": "a number",
    "`str`": "text in quotes",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
}


def default_of(field: FieldInfo) -> Any:
    """Return a setting's default, or empty text for a required setting."""
    if field.default_factory is not msgspec.NODEFAULT:
        return field.default_factory()
    return "" if field.required else field.default


def value_of(config: Config, key: str) -> Any:
    """Return the setting `section.name`, or None if the config lacks its section."""
    section, name = key.split(".")
    return getattr(getattr(config, section), name, None)


def convert(value: Any, field: FieldInfo) -> Any:
    """Return `value` as the setting's type, or raise `msgspec.ValidationError`."""

    def to_path(_: type, text: Any) -> Path:
        if not isinstance(text, str) or not text or "\0" in text:
            raise TypeError("Expected a path in quotes")
        return Path(text)

    # Lax, because ${NAME} always gives text, also where a number is wanted.
    return msgspec.convert(value, field.type, strict=False, dec_hook=to_path)


def accepts(field: FieldInfo, value: Any) -> bool:
    """Tell whether the setting can take `value`."""
    try:
        convert(value, field)
    except msgspec.ValidationError:
        return False
    return True


def explain(error: msgspec.ValidationError, value: Any, field: FieldInfo) -> str:
    """Say why `value` was rejected, as the rest of a sentence about the setting."""
    if get_origin(field.type) is Literal:
        return f"cannot be {value!r}. {suggest(str(value), get_args(field.type))}"
    expected = re.sub(r", got `.*?`", "", str(error)).replace("Expected", "must be")
    for jargon, words in _PLAIN_WORDS.items():
        expected = expected.replace(jargon, words)
    if " - at " in expected:
        return f"has an item that {expected.partition(' - at ')[0]}."
    return f"{expected}."


def split_at_commas(text: str) -> list[str]:
    """Read a list that was given as one piece of text."""
    return [item.strip() for item in text.split(",") if item.strip()]
