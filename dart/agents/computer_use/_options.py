"""The keys of `agent.options` that these agents take."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from dart.config import SYSTEM_PROMPT_OPTIONS, Config, Conflict

ScrollUnit = Literal["notches", "pixels"]


class Options(Struct, frozen=True):
    """How a model gives points and scroll amounts, and how it sees a screenshot."""

    grid: Annotated[int, Meta(ge=1, le=100_000)] | Literal["pixels"] = 1000
    """The coordinate of the right and bottom edges, or pixels of the image that the model sees."""
    scroll_unit: ScrollUnit | None = None
    """None for the agent's own."""
    image_multiple: Annotated[int, Meta(ge=1, le=256)] = 32
    """The model's processor rounds the sides of an image to a multiple of this."""


_EXPECTED = {
    "grid": 'a whole number from 1 to 100000, or "pixels"',
    "scroll_unit": '"notches" or "pixels"',
    "image_multiple": "a whole number from 1 to 256",
}

OPTION_NAMES = (*_EXPECTED, *SYSTEM_PROMPT_OPTIONS)


def read_options(config: Config) -> Options:
    """Return the config's options, which `option_conflicts` has checked."""
    return msgspec.convert(config.agent.options, Options, strict=False)


def option_conflicts(config: Config) -> Iterator[Conflict]:
    """Yield a conflict for each option that has a wrong value."""
    for name, expected in _EXPECTED.items():
        if name not in config.agent.options:
            continue
        value = config.agent.options[name]
        try:
            msgspec.convert({name: value}, Options, strict=False)
        except msgspec.ValidationError:
            yield ("agent.options",), f"has {name} = {value!r}. Use {expected}."
