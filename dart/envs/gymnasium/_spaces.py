"""Between Gymnasium's spaces and dart's text, pictures and labels."""

import io
import re
import sys
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import PIL.Image

from dart.actors import Fault
from dart.records import Element

_MISSION_KEYS = ("mission", "instruction", "goal")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_HIGHLIGHT = re.compile(r"\x1b\[(?:[0-9]+;)*4[0-7](?:;[0-9]+)*m(.*?)\x1b\[0m")
_MAX_ACTIONS = 1000


class Actions:
    """Reads replies as actions of a discrete or a text space."""

    def __init__(self, env: "gymnasium.Env[Any, Any]", names: Sequence[str]) -> None:
        self._space = space = env.action_space
        self._numbers: dict[str, int] = {}
        self.elements: tuple[Element, ...] = ()
        """The discrete actions, so that agents which click on labels can choose them."""
        if isinstance(space, gymnasium.spaces.Discrete) and space.n <= _MAX_ACTIONS:
            numbers = range(int(space.start), int(space.start + space.n))
            own_names: list[str] = getattr(env.unwrapped, "get_action_meanings", list)()
            names = names or own_names or [str(number) for number in numbers]
            if not len(numbers) == len(names) == len({name.casefold() for name in names}):
                raise _refusal(f"env.options.actions must have {len(numbers)} different names.")
            self._numbers = {str(number): number for number in numbers}
            self._numbers |= zip(map(str.casefold, names), numbers, strict=True)
            self.elements = tuple(Element(name, place, 0) for place, name in enumerate(names))
        elif not (isinstance(space, gymnasium.spaces.Text) or space.contains("text")):
            limit = f"at most {_MAX_ACTIONS} discrete actions, or text"
            raise _refusal(f"its actions are {space}, and dart plays {limit}. Wrap it.")
        elif names:
            raise _refusal("env.options.actions is set, and its actions are text. Remove it.")

    def read(self, text: str) -> Any:
        """Return the action, or None if the text names none."""
        if self._numbers:
            name = text.strip().casefold()
            return self._numbers.get(name, self._numbers.get(name.strip(".\"'")))
        # Few environments list the space among their characters, though they all read it.
        is_too_long = len(text) > getattr(self._space, "max_length", sys.maxsize)
        return None if is_too_long else text


def _refusal(problem: str) -> Fault:
    return Fault(f"cannot play this environment: {problem}", boundary="config", retryable=False)


def is_image(value: Any) -> bool:
    """Tell whether it is a picture: bytes in rows, grey or with 3 or 4 channels."""
    if not (isinstance(value, np.ndarray) and value.dtype == np.uint8):
        return False
    is_grey = value.ndim == 2 and min(value.shape) >= 16
    return is_grey or (value.ndim == 3 and value.shape[2] in (1, 3, 4))


def to_png(image: Any) -> bytes:
    pixels = image[..., 0] if image.shape[2:] == (1,) else image
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).convert("RGB").save(file, "PNG", compress_level=1)
    return file.getvalue()


def mission_in(state: Any) -> str:
    """Return the text in which an observation states its own task, if it does."""
    missions = [state.get(key) for key in _MISSION_KEYS] if isinstance(state, dict) else []
    return next((to_text(mission) for mission in missions if isinstance(mission, str)), "")


def to_text(state: Any) -> str:
    """Write an observation out. A cell that a terminal would highlight gets brackets."""
    if isinstance(state, str):
        plain = _COLOUR_CODE.sub("", _HIGHLIGHT.sub(r"[\1]", state))
        return plain.encode(errors="replace").decode()
    if isinstance(state, dict):
        mission = mission_in(state)
        shown = {key: to_text(part) for key, part in state.items()}
        return "\n".join(f"{key}: {text}" for key, text in shown.items() if text != mission)
    if isinstance(state, tuple | list):
        return " ".join(map(to_text, state))
    return np.array2string(np.asarray(state), precision=3, threshold=sys.maxsize)
