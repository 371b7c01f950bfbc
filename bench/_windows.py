"""Episodes of changing screens for SmolVLM, which the window and learner benchmarks share."""

import io
import tempfile
from contextlib import contextmanager
from pathlib import Path
from random import Random

import PIL.Image
import PIL.ImageDraw

from dart.config import Config, load_config
from dart.learn._requests import Load
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._trainer import Trainer

PRESET = Path(__file__).parents[1] / "config" / "pixels.toml"
WORDS = ["Submit", "Cancel", "Next", "Yes", "No", "Open", "Save", "Close"]


def screenshot(seed: int) -> bytes:
    chance, image = Random(seed), PIL.Image.new("RGB", (160, 210), "white")
    draw = PIL.ImageDraw.Draw(image)
    for row, word in enumerate(words := chance.sample(WORDS, 3)):
        x, y = chance.randrange(90), 60 + 45 * row
        draw.rectangle((x, y, x + 60, y + 24), fill="lightgrey", outline="black")
        draw.text((x + 8, y + 6), word, fill="black")
    draw.text((4, 10), f"Click on {chance.choice(words)}.", fill="black")
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@contextmanager
def configs(*overrides: str):
    """By how many images their window of five drops at once."""
    with tempfile.TemporaryDirectory() as folder:
        common = [f"run.dir={folder}", "agent.max_images=5", *overrides]
        yield {drop: load_config(PRESET, [*common, f"agent.drop_images={drop}"]) for drop in (1, 3)}


def new_trainer(config: Config) -> Trainer:
    load = Load(config.policy.model, config.train, str(config.run.dir), config.image_settings)
    return Trainer(load, ProcessGroup())
