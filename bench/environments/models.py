"""Models with random weights, small enough to learn from a few thousand episodes on a CPU."""

from pathlib import Path

from bench._word_model import write_word_model
from dart.grounding._model import write_clicker

_CELLS = [*(f"{x}" for x in range(160, 1280, 320)), *(f",{y}" for y in range(120, 720, 240))]
_BLACKJACK = ["stick", "hit", "<end>", "<unk>", *map(str, range(32))]


def write_desktop_clicker(folder: Path) -> None:
    """It has a token for the middle of each column and each row of the screen."""
    write_clicker(folder, _CELLS, pixels=4096, background=0.0)


def write_card_player(folder: Path) -> None:
    """It reads the observation alone, and at first sticks or hits about equally often."""
    write_word_model(folder, _BLACKJACK, "{{ messages[-1].content }}", seed=0)
