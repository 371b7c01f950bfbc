"""Counts one update of the `osworld` preset, through the learner's own choosing and packing.

It has 8 groups of 8 episodes. Half of them take 30 steps, and the rest 5 to 29.
"""

import hashlib
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from bench.gpu._shapes import IMAGE_SETTINGS, SHAPES, write_preprocessors
from bench.gpu._workload import Workload
from dart.cli._presets import presets
from dart.config import Config, load_config
from dart.config._learning_checks import caps_samples
from dart.learn import Update
from dart.learn._chains import chained_tokens
from dart.learn._requests import images_of
from dart.learn.trainer._cost import PassCost
from dart.learn.trainer._dealing import ImageHomes, deal, duration
from dart.learn.trainer._logprob_model import LogprobModel
from dart.learn.trainer._packing import MicroBatch, pack
from dart.learn.trainer._preprocessor import Preprocessor
from dart.learn.trainer._samples import drop_over_cap, drop_over_tokens, kept, steps_of
from dart.models._inputs import InputBuilder
from dart.models._load import find_family
from dart.records import Image
from dart.store import RunFolder

_SHAPE = SHAPES["qwen2.5-vl-7b"]
_UNUSED_SERVER = ["env.urls=http://127.0.0.1:1", "env.token=none"]


@dataclass(frozen=True)
class _Unseen(Workload):
    """Its screenshots have only names and sizes."""

    def screenshot(self) -> Image:
        return Image(hashlib.sha256(self.rng.randbytes(8)).hexdigest(), *self.shape.screen)


def count_update(groups: int = 8) -> dict[str, Any]:
    config = load_config(presets()["osworld"], _UNUSED_SERVER)
    with tempfile.TemporaryDirectory(prefix="dart-bench-") as folder:
        return _count(config, groups, Path(folder))


def _count(config: Config, groups: int, folder: Path) -> dict[str, Any]:
    train = config.train
    rng = random.Random(0)
    workload = _Unseen.of(_SHAPE, RunFolder(folder), config.agent)
    played = [workload.group([_length(rng) for _ in range(8)]) for _ in range(groups)]
    episodes = [episode for group in played for episode in group]
    steps = steps_of(Update(played, ""))
    preprocessor, pass_cost = _without_weights(folder, train.max_length)

    preprocessor.drop_unreadable(steps)
    if train.update_tokens:
        drop_over_tokens(kept(steps), train.update_tokens, rng)
    if caps_samples(config):
        drop_over_cap(kept(steps), train.max_samples, rng)
    entries = ((step, preprocessor.read(step.sample)) for step in kept(steps))
    batches = list(pack(entries, train.micro_batch_tokens, train.max_length, pass_cost))

    def cost(batch: MicroBatch) -> float:
        return pass_cost(len(batch.keys), is_masked=batch.has_branches)

    report: dict[str, Any] = {
        "played_steps": len(steps),
        "trained_steps": len(kept(steps)),
        "share_of_update_tokens": chained_tokens(episodes) / (train.update_tokens or float("inf")),
        "tokens_per_step": sum(len(batch.keys) for batch in batches) / len(kept(steps)),
        "micro_batches": len(batches),
        "with_a_mask": sum(batch.has_branches for batch in batches),
    }
    for ranks in (2, 3):
        homes = ImageHomes(ranks)
        homes.assign(map(images_of, episodes))
        for name, in_lockstep in (("whole", False), ("sharded", True)):
            shares = deal(batches, ranks, cost, homes.rank_of, in_lockstep=in_lockstep)
            encodings = sum(len({key for one in own for key in one.pictures}) for own in shares)
            longest = duration(shares, cost, in_lockstep=in_lockstep)
            report[f"{name}_on_{ranks}"] = {
                "balance": sum(map(cost, batches)) / ranks / longest,
                "encodings_per_image": encodings / len(steps),
            }
    return report


def _length(rng: random.Random) -> int:
    return 30 if rng.random() < 0.5 else rng.randint(5, 29)


def _without_weights(folder: Path, max_length: int) -> tuple[Preprocessor, PassCost]:
    _SHAPE.config().save_pretrained(folder)
    write_preprocessors(_SHAPE, folder)
    family = find_family(str(folder), IMAGE_SETTINGS)
    device = torch.device("meta")
    with device:
        model = family.auto_class.from_config(family.config)
    preprocessor = Preprocessor(InputBuilder(family, model), None, folder, max_length)
    return preprocessor, PassCost.of(LogprobModel(family, model, device), device)
