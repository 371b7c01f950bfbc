"""Keeps screenshots to `policy.max_pixels` for an agent that does not see to that itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dart._support.images import png_size, resized, shrink_png, shrunk_size
from dart.agents._resizing import scaled
from dart.config import Config, needs_of, pixel_limit
from dart.records import Action, Observation

Size = tuple[int, int]


@dataclass(frozen=True)
class Shrinking:
    """Shows the agent a smaller screen, and converts its points back to the real one."""

    screen: Size
    seen: Size

    def observation(self, observation: Observation) -> Observation:
        """Return the observation on the smaller screen. It blocks while it resizes."""
        assert observation.screenshot is not None
        across = self.seen[0] / self.screen[0]
        down = self.seen[1] / self.screen[1]
        # Not rounded, so that a click on an element comes back as exactly its point.
        elements = [replace(one, x=one.x * across, y=one.y * down) for one in observation.elements]
        png = shrink_png(observation.screenshot, self.seen)
        cursor = observation.cursor
        return replace(
            observation,
            screenshot=png,
            elements=tuple(elements),
            cursor=(cursor[0] * across, cursor[1] * down) if cursor else None,
            screen_size=self.screen,
        )

    def to_screen(self, actions: Sequence[Action]) -> list[Action]:
        """Return the actions with their points in the pixels of the real screen."""
        return [scaled(action, self.seen, self.screen) for action in actions]


def image_multiple(config: Config) -> int | None:
    """Return what the agent's model rounds an image's sides to, if the agent declares that."""
    declared = needs_of(config).image_multiple
    return declared(config) if declared else None


def shrinking_for(
    observation: Observation, max_pixels: int | None, multiple: int | None = None
) -> Shrinking | None:
    """Return how to shrink the observation's screenshot, or None if it can stay as it is."""
    screen = png_size(observation.screenshot or b"")
    if screen is None:
        return None
    seen = _size_to_send(screen, max_pixels, multiple)
    return None if seen == screen else Shrinking(screen, seen)


def _size_to_send(screen: Size, max_pixels: int | None, multiple: int | None) -> Size:
    is_strip = max(screen) > 100 * min(screen)
    if max_pixels is None or multiple is None or is_strip:
        return shrunk_size(screen, max_pixels)
    rounded = [max(round(side / multiple), 1) * multiple for side in screen]
    if math.prod(rounded) <= max_pixels:  # the model's processor rounds it, which saves a copy
        return screen
    return resized(*screen, max_pixels, 0, multiple)


def as_shown(config: Config, observation: Observation) -> Observation:
    """Return the observation as the config's agent is given it. It blocks while it resizes."""
    shrinking = shrinking_for(observation, pixel_limit(config), image_multiple(config))
    return shrinking.observation(observation) if shrinking else observation
