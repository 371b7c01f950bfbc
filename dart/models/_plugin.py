"""The family that `policy.family` names. Its mistakes are told with their file and line."""

import inspect
import reprlib
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

import PIL.Image
import torch
from torch import Tensor

from dart._support.blame import PluginError, defined_at, raised_by, wrong_result
from dart.config import ConfigError, import_code
from dart.models._family import Layout, ModelFamily, VisionFamily

_KEY = "policy.family"
_METHODS = ("load", "save", "language_model", "positions", "recurrent_modules")
_IMAGE_METHODS = ("layout", "pixels", "features", "projector", "deep_inputs", "plain_inputs")
_PROBE_SIZE = (320, 240)


def users_family(
    name: str, image_settings: Mapping[str, Any], reference: str, config_file: str | None
) -> ModelFamily:
    """Make the family, and try all of it that needs no weights.

    A mistake then shows at the start, and not as a fault of every episode.
    """
    place = f"{config_file or 'config'}: {_KEY}"
    family_class = import_code(reference, place, Path(config_file).parent if config_file else None)
    if not (inspect.isclass(family_class) and issubclass(family_class, ModelFamily)):
        raise ConfigError(
            f"{defined_at(family_class)}: {_KEY} names no model family. "
            "Derive a class from dart.models.ModelFamily or VisionFamily."
        )
    family: ModelFamily = _blaming(family_class, family_class)(name, image_settings)
    for method in _METHODS + _IMAGE_METHODS:
        if hasattr(family, method):
            setattr(family, method, _blaming(getattr(family, method), family_class))
    layouts = [_try_an_image(family)] if isinstance(family, VisionFamily) else []
    _try_positions(family, layouts)
    return family


def _blaming(function: Callable[..., Any], family_class: type) -> Callable[..., Any]:
    @wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (PluginError, torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as exception:
            raise raised_by(_KEY, family_class, exception) from exception

    return call


def _try_an_image(family: VisionFamily) -> Layout:
    image = PIL.Image.new("RGB", _PROBE_SIZE)
    pixels = family.pixels(image)
    if not (isinstance(pixels, Mapping) and all(map(torch.is_tensor, pixels.values()))):
        raise _wrong(family.pixels, reprlib.repr(pixels), "a dict of tensors")
    layout = family.layout(image)
    if not (isinstance(layout, Layout) and family.image_token in layout.tokens):
        expected = "a dart.models.Layout whose tokens hold self.image_token"
        raise _wrong(family.layout, reprlib.repr(layout), expected)
    return layout


def _try_positions(family: ModelFamily, layouts: list[Layout]) -> None:
    tokens = [0, *(token for layout in layouts for token in layout.tokens), 0]
    positions = family.positions(tokens, layouts)
    expected = f"a tensor shaped ({len(tokens)},) or (axes, {len(tokens)}) for that many tokens"
    if not isinstance(positions, Tensor):
        raise _wrong(family.positions, reprlib.repr(positions), expected)
    if positions.ndim not in (1, 2) or positions.shape[-1] != len(tokens):
        raise _wrong(family.positions, f"a tensor shaped {tuple(positions.shape)}", expected)


def _wrong(method: Callable[..., Any], found: str, expected: str) -> PluginError:
    return wrong_result(f"{_KEY}'s {method.__name__}", method, found, expected)
