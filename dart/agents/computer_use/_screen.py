"""From a model's units to the screen's: points to pixels, and scroll amounts to notches."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from dart._support.images import Point, resized
from dart.agents._resizing import scaled, screen_size
from dart.agents.computer_use._options import Options, ScrollUnit
from dart.records import NOTCH_PIXELS, Action, Observation

Size = tuple[int, int]

MAX_NOTCHES = 100
_MIN_PIXELS = 3136
_AT_THE_CURSOR = {
    *["click", "left_double", "left_triple", "right_single", "middle_single"],
    *["mousedown", "mouseup", "drag", "scroll", "hover"],
}


def extent(options: Options, image: Size, max_pixels: int) -> Size:
    """Return the coordinates that the model gives to the right and bottom edges of an image."""
    if options.grid == "pixels":
        return resized(*image, max_pixels, _MIN_PIXELS, options.image_multiple)
    return options.grid, options.grid


def place(
    actions: Sequence[Action], observation: Observation, edges: Size, scroll_unit: ScrollUnit
) -> Iterator[Action]:
    """Yield the actions with their points in the observation's screenshot.

    `edges` is the model's `extent`. An action that names no point gets the cursor's.
    """
    image = screen_size(observation)
    screen = observation.screen_size or image

    def on_image(x: float, y: float) -> Point:
        return _snap(x / edges[0], screen[0], image[0]), _snap(y / edges[1], screen[1], image[1])

    cursor = observation.cursor or on_image(edges[0] / 2, edges[1] / 2)
    for action in actions:
        if action.x is not None and action.y is not None:
            cursor = on_image(action.x, action.y)
        if action.kind in _AT_THE_CURSOR:
            action = replace(action, x=cursor[0], y=cursor[1])
        if action.to_x is not None and action.to_y is not None:
            cursor = on_image(action.to_x, action.to_y)
            action = replace(action, to_x=cursor[0], to_y=cursor[1])
        if action.notches is not None:
            notches = action.notches / NOTCH_PIXELS if scroll_unit == "pixels" else action.notches
            action = replace(action, notches=min(notches, MAX_NOTCHES))
        yield action


def leaves_the_screen(action: Action, edges: Size) -> bool:
    """Tell whether a model's action has a point that `place` moves onto the screen."""
    points = ((action.x, action.y), (action.to_x, action.to_y))
    return any(
        not (0 <= x <= edges[0] and 0 <= y <= edges[1])
        for x, y in points
        if x is not None and y is not None
    )


def in_model_units(action: Action, image: Size, edges: Size, scroll_unit: ScrollUnit) -> Action:
    """The reverse of `place`, for one action at a point of an image."""
    action = scaled(action, image, edges)
    if action.kind == "scroll":
        unit = NOTCH_PIXELS if scroll_unit == "pixels" else 1
        action = replace(action, notches=(action.notches or 1) * unit)
    return action


def _snap(share: float, screen_side: int, image_side: int) -> float:
    """Find the nearest whole pixel of the real screen, and give it in the image's pixels."""
    pixel = min(max(round(share * screen_side), 0), screen_side - 1)
    return pixel * image_side / screen_side
