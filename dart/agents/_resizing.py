"""For models that give points in the pixels of a resized screenshot, as Qwen2.5-VL does."""

from msgspec.structs import replace

from dart._support.images import MIN_PIXELS, Point, png_size, resized
from dart.config import Config
from dart.records import Action, Observation


class Resizing:
    """How the model's processor resizes a screenshot, to at most `policy.max_pixels`.

    An agent that uses it declares `image_settings=Resizing.image_settings`. The model servers and
    the learner then resize in the same way, and a server that does not is refused.
    """

    def __init__(self, config: Config) -> None:
        self._max_pixels = config.policy.max_pixels

    @staticmethod
    def image_settings(config: Config) -> dict[str, int]:
        """Return the settings with which an image processor resizes in this way."""
        return {"min_pixels": MIN_PIXELS, "max_pixels": config.policy.max_pixels}

    def seen_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the width and height at which the model sees a screenshot of this size."""
        return resized(width, height, self._max_pixels)

    def to_screen(self, x: float, y: float, observation: Observation) -> Point:
        """Convert a point that the model gave for this observation to screen pixels."""
        screen = screen_size(observation)
        return scale_point((x, y), self.seen_size(*screen), screen)


def screen_size(observation: Observation) -> tuple[int, int]:
    """Return the width and height of an observation's screenshot."""
    size = png_size(observation.screenshot or b"")
    if size is None:
        raise ValueError("the agent needs screenshots, and the environment gave none")
    return size


def scale_point(point: Point, seen: tuple[int, int], screen: tuple[int, int]) -> Point:
    """Convert a point in an image of the size `seen` to one of the size `screen`."""
    x = point[0] * (screen[0] / seen[0])
    y = point[1] * (screen[1] / seen[1])
    return round(x, 3), round(y, 3)


def scaled(action: Action, before: tuple[int, int], after: tuple[int, int]) -> Action:
    """Move an action's points from an image of the size `before` to one of the size `after`."""
    if action.x is not None and action.y is not None:
        x, y = scale_point((action.x, action.y), before, after)
        action = replace(action, x=x, y=y)
    if action.to_x is not None and action.to_y is not None:
        x, y = scale_point((action.to_x, action.to_y), before, after)
        action = replace(action, to_x=x, to_y=y)
    return action
