"""One update of the real learner in one layout: counted, or measured on the CPU.

Each runs in a process of its own: `python -m bench.gpu.dry._layout counted|measured JSON`.
"""

import gc
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from bench.gpu._shapes import IMAGE_SETTINGS, SHAPES, write_model, write_preprocessors
from bench.gpu._workload import Workload
from dart.config import TrainConfig
from dart.learn import Load, Trajectory, Update
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._trainer import Trainer
from dart.sizing import GIB, learner_bytes
from dart.store import RunFolder


@dataclass(frozen=True)
class Layout:
    """A model on some cards, with one step of each length for every card."""

    model: str
    weights: str
    cards: int
    lengths: tuple[int, ...] = (14_000, 28_000)
    sharded: bool = False
    offload: bool = False
    dtype: str = "bfloat16"

    @property
    def settings(self) -> TrainConfig:
        return TrainConfig(
            weights=self.weights,
            lora_rank=32,
            lora_alpha=64,
            gpus=tuple(range(self.cards)),
            device="cpu",
            shard=self.sharded,
            gradient_checkpointing="offload" if self.offload else True,
            dtype=self.dtype,
        )


def count(layout: Layout, folder: Path) -> Iterator[dict[str, Any]]:
    """One row for each length. Its pass also encodes one screenshot."""
    from bench.gpu.dry import _stand_ins

    shape = SHAPES[layout.model]
    shape.config().save_pretrained(folder / "model")
    write_preprocessors(shape, folder / "model")
    workload = Workload.of(shape, RunFolder(folder))
    with _stand_ins.install() as device:
        learner = _new_learner(layout, folder, _stand_ins.FirstOfMany(layout.cards))
        gc.collect()
        for tokens in layout.lengths:
            request = _request(workload, layout, tokens, folder)
            at_rest = device.bytes_in_use
            device.reset()
            learner.update(request)
            estimate = learner_bytes(shape.size, layout.settings, tokens, is_sharded=layout.sharded)
            yield {
                **{key: value for key, value in asdict(layout).items() if key != "lengths"},
                "tokens": tokens,
                "peak_gib": device.peak_bytes / GIB,
                "at_rest_gib": at_rest / GIB,
                "doctors_estimate_gib": estimate / GIB,
                **device.counts,
                "tower": _count_tower(learner, workload, device),
            }


def measure(layout: Layout, folder: Path) -> Iterator[dict[str, Any]]:
    """Likewise with real tensors, by the resident memory that Linux reports."""
    shape = SHAPES[layout.model]
    write_model(shape, folder / "model", torch.device("cpu"))
    workload = Workload.of(shape, RunFolder(folder))
    learner = _new_learner(layout, folder, ProcessGroup())
    learner.update(_request(workload, layout, 2500, folder))  # libraries take their memory once
    for tokens in layout.lengths:
        request = _request(workload, layout, tokens, folder)
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # the high-water mark starts again
        at_rest = _resident("VmRSS")
        learner.update(request)
        yield {"peak_gib": _resident("VmHWM") / GIB, "at_rest_gib": at_rest / GIB}


def _new_learner(layout: Layout, folder: Path, process_group: ProcessGroup) -> Trainer:
    load = Load(str(folder / "model"), layout.settings, str(folder), IMAGE_SETTINGS)
    return Trainer(load, process_group)


def _request(workload: Workload, layout: Layout, tokens: int, folder: Path) -> Update:
    """One step for each card. Its advantage is 0, which saves no work."""
    group = [Trajectory(str(n), n, [workload.step(tokens)]) for n in range(layout.cards)]
    return Update([group], str(folder / "checkpoint"), reward_weight=0)


def _count_tower(learner: Trainer, workload: Workload, device: Any) -> dict[str, float]:
    picture = learner._preprocessor.picture(workload.screenshot())
    device.reset()
    learner._policy_model.input_builder.features.get(picture)
    return dict(device.counts)


def _resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    method = {"counted": count, "measured": measure}[sys.argv[1]]
    with tempfile.TemporaryDirectory(prefix="dart-bench-") as scratch, redirect_stdout(sys.stderr):
        rows = list(method(Layout(**json.loads(sys.argv[2])), Path(scratch)))
    print(json.dumps(rows))
