"""Episodes with the sizes of UI-TARS's on OSWorld, made of random tokens and screenshots."""

import io
import random
from collections.abc import Sequence
from dataclasses import dataclass

import PIL.Image
import PIL.ImageDraw

from bench.gpu._shapes import IMAGE, IMAGE_END, IMAGE_START, TURN_END, TURN_START, Shape
from dart.agents import HistoryWindow
from dart.config import AgentConfig, Config, PolicyConfig
from dart.learn import Trajectory
from dart.records import Image, Sample
from dart.store import RunFolder

_OPENING_TOKENS = 360
_REPLY_TOKENS = (60, 160)


@dataclass(frozen=True)
class Workload:
    """Makes groups that share no screenshot, so that none is served from an earlier one's cache."""

    folder: RunFolder
    shape: Shape
    window: HistoryWindow
    rng: random.Random

    @classmethod
    def of(cls, shape: Shape, folder: RunFolder, agent: AgentConfig | None = None) -> "Workload":
        config = Config(policy=PolicyConfig(model="any"), agent=agent or AgentConfig())
        return cls(folder, shape, HistoryWindow(config), random.Random(0))

    def step(self, tokens: int) -> Sample:
        """One step of this length, which shows a new screenshot five times."""
        reply = self._text(sum(_REPLY_TOKENS) // 2)
        prompt = 5 * self._image_turn()
        prompt += self._text(tokens - len(prompt) - len(reply))
        return Sample(prompt, reply, images=5 * [self.screenshot()])

    def group(self, lengths: Sequence[int]) -> list[Trajectory]:
        """One episode for each number of steps. Every second one is a success."""
        opening = self._text(_OPENING_TOKENS)
        return [
            Trajectory(str(number), number % 2, self._episode(opening, steps))
            for number, steps in enumerate(lengths)
        ]

    def _episode(self, opening: list[int], steps: int) -> list[Sample]:
        screenshots = [self.screenshot() for _ in range(steps)]
        replies = [[*self._text(self.rng.randint(*_REPLY_TOKENS)), TURN_END] for _ in range(steps)]
        samples = []
        for step in range(steps):
            first = self.window.start(replies[:step])
            prompt = list(opening)
            for turn in range(step + 1):
                if turn >= first:
                    prompt += self._image_turn()
                prompt.append(TURN_START)
                if turn < step:
                    prompt += replies[turn]
            samples.append(Sample(prompt, replies[step], images=screenshots[first : step + 1]))
        return samples

    def _image_turn(self) -> list[int]:
        image = [IMAGE] * self.shape.image_tokens
        return [TURN_START, IMAGE_START, *image, IMAGE_END, TURN_END]

    def _text(self, tokens: int) -> list[int]:
        return self.rng.choices(range(TURN_START), k=tokens)

    def screenshot(self) -> Image:
        """Panels with writing on them, which take about as long to decode as a desktop."""
        screen = PIL.Image.new("RGB", self.shape.screen, "white")
        pen = PIL.ImageDraw.Draw(screen)
        for _ in range(200):
            x = self.rng.randrange(screen.width)
            y = self.rng.randrange(screen.height)
            pen.rectangle((x, y, x + 240, y + 60), fill=tuple(self.rng.randbytes(3)))
            pen.text((x, y), self.rng.randbytes(16).hex(), fill="black")
        file = io.BytesIO()
        screen.save(file, "PNG")
        return self.folder.save_image(file.getvalue())


def samples_of(group: Sequence[Trajectory]) -> list[Sample]:
    return [sample for episode in group for sample in episode.samples]
