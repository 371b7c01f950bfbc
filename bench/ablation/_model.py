"""The tiny model that walks the routes, and its exact chance of success."""

from pathlib import Path
from statistics import fmean

import torch
import transformers
from safetensors.torch import load_file

from bench._word_model import write_word_model
from bench.ablation.task import DOORS, EFFECTS, ROUTES, SIGNS, view

_WORDS = [*DOORS, "<end>", "<unk>", *SIGNS, *ROUTES]
_ROOMS = [(route, sign) for route, signs in ROUTES.items() for sign in signs]


def write_model(folder: Path, seed: int) -> Path:
    """Write a random model that knows the format: it names each door about equally often."""
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    write_word_model(folder, _WORDS, template, seed)
    return folder


class Scorer:
    """Scores weights with plain transformers, on all tasks equally and with no sampling noise."""

    def __init__(self, base: Path, max_steps: int) -> None:
        self._model = transformers.AutoModelForCausalLM.from_pretrained(base)
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        self._prompts = tokenizer([view(*room) for room in _ROOMS], return_tensors="pt").input_ids
        self._max_steps = max_steps

    def success(self, folder: Path) -> float:
        """The chance that the weights in `folder` solve a task, at temperature 1."""
        self._model.load_state_dict(load_file(folder / "model.safetensors"))
        with torch.no_grad():
            chances = self._model(self._prompts).logits[:, -1].softmax(-1).tolist()
        policy = {
            room: dict(zip(DOORS, row, strict=False))
            for room, row in zip(_ROOMS, chances, strict=True)
        }
        return fmean(route_success(route, policy, self._max_steps) for route in ROUTES)


def route_success(
    route: str, policy: dict[tuple[str, str], dict[str, float]], max_steps: int
) -> float:
    """`policy` has each door's chance, by route and sign. The rooms' order makes no difference."""
    arrives = [1.0] + [0.0] * max_steps  # the chance of entering the next room after n steps
    for sign in ROUTES[route]:
        doors = policy[route, sign]
        goes_on = sum(doors[door] for door in DOORS if EFFECTS[sign][door] == "open")
        stays = 1 - goes_on - sum(doors[door] for door in DOORS if EFFECTS[sign][door] == "trap")
        arrives = [
            sum(arrives[came] * stays ** (left - came - 1) * goes_on for came in range(left))
            for left in range(max_steps + 1)
        ]
    return sum(arrives)


def random_success(max_steps: int) -> dict[str, float]:
    """By route, the success of the policy that takes any door."""
    policy = {room: dict.fromkeys(DOORS, 1 / len(DOORS)) for room in _ROOMS}
    return {route: route_success(route, policy, max_steps) for route in ROUTES}
