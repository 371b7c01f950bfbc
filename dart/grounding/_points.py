"""How a point is written. Each coordinate is one token, as models with location tokens have it."""

from dart.envs.miniwob import SCREEN_SIZE
from dart.records import Observation

_GRID = 10
"""Pixels between the coordinates that have a token. The smallest button is 35 pixels wide."""


def coordinate_tokens() -> list[str]:
    """Give the tokens of `x` and those of `y`, so that `70,120` is `70` and `,120`."""
    xs, ys = (range(0, side, _GRID) for side in SCREEN_SIZE)
    return [*(f"{x}" for x in xs), *(f",{y}" for y in ys)]


def click_centre(observation: Observation) -> str:
    """Reply with the grid's point that is nearest to the centre of the page's first element.

    It reads the page, which the model cannot. The model is shown only the screenshot and the reply.
    """
    button = observation.elements[0]
    return ",".join(str(_GRID * round(place / _GRID)) for place in (button.x, button.y))
