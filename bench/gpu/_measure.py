"""The measurements of one model: `python -m bench.gpu._measure OPTIONS FOLDER`.

The folder's `report.json` is written after each stage, in case time runs out.
"""

import gc
import json
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from msgspec.structs import replace
from torch import Tensor

from bench.gpu._plain import PlainLoop
from bench.gpu._profile import matmul_tflops, time_shares
from bench.gpu._shapes import IMAGE_SETTINGS, SHAPES, Shape, write_model
from bench.gpu._workload import Workload, samples_of
from dart.config import AgentConfig, TrainConfig
from dart.learn import Load, Trajectory, Update
from dart.learn._chains import chains_of, length_of
from dart.learn._requests import images_of
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._trainer import Trainer
from dart.sizing import CARDS, card_named
from dart.store import RunFolder

_SHORT_GROUP = (5, 2)


@dataclass(frozen=True)
class Options:
    """What `python -m bench.gpu` was given."""

    model: str
    episodes: list[int]
    max_images: int
    drop_images: int
    checkpointing: bool | str
    compile: bool
    plain: bool
    peak_tflops: float | None


@dataclass(frozen=True)
class _Computed:
    """What a contender made of the timed group."""

    first_logprobs: list[float]
    """Of the first step, which is short enough to compute in float32 as well."""
    last_logprobs: list[float]
    gradient: dict[str, Tensor]


@dataclass
class Bench:
    """Measures dart and then the plain loop, on the same group and the same adapter."""

    shape: Shape
    model: Path
    workload: Workload
    settings: TrainConfig
    device: torch.device
    peak_tflops: float | None
    report: dict[str, Any] = field(default_factory=dict)

    def measure_dart(self, group: list[Trajectory]) -> _Computed:
        """Time one update, after two short ones. The second is the first to use the reference."""
        started = time.monotonic()
        learner = self._new_learner()
        for name in ("first", "warm"):
            self._update(learner, self.workload.group(_SHORT_GROUP), name)
        self.report["start_seconds"] = time.monotonic() - started

        samples = samples_of(group)
        first_logprobs, last_logprobs = learner.score([samples[0], samples[-1]])
        learner._policy_model.input_builder.features.clear()
        gradient = _record_gradient(learner)
        metrics = self._update(learner, group, "timed")
        self.report["dart"] = self._rates(group, metrics["seconds"], metrics["tokens"])
        self.report["notes"] = learner.notes
        self.save()
        if self.device.type == "cuda":
            short = self.workload.group(_SHORT_GROUP)
            self.report |= time_shares(lambda: self._update(learner, short, "profiled")["seconds"])
        on_cpu = {name: one.cpu() for name, one in gradient.items()}
        return _Computed(first_logprobs, last_logprobs, on_cpu)

    def measure_plain(self, group: list[Trajectory], ours: _Computed) -> None:
        """Time the plain loop, and compare its results with dart's."""
        self._free_memory()
        folder = self.workload.folder
        plain = PlainLoop(self.model, folder.path / "warm", folder, self.device)
        plain.gradient(self.workload.group([1, 1]))
        theirs = plain.gradient(group)
        samples = samples_of(group)
        tokens = sum(len(sample.prompt) + len(sample.reply) - 1 for sample in samples)
        self.report["plain"] = self._rates(group, theirs.seconds, tokens)
        self.save()
        exact = plain.float32_logprobs(samples[0])
        self.report["agreement"] = {
            "logprob_gap": _gap(ours.last_logprobs, theirs.logprobs[-1]),
            "dart_from_float32": _gap(ours.first_logprobs, exact),
            "plain_from_float32": _gap(theirs.logprobs[0], exact),
            **_compare_gradients(ours.gradient, theirs.gradient),
        }

    def save(self) -> None:
        (self.model.parent / "report.json").write_text(json.dumps(self.report))

    def _new_learner(self) -> Trainer:
        self._free_memory()
        settings = replace(self.settings, max_grad_norm=1e9)  # the plain loop does not clip
        load = Load(str(self.model), settings, str(self.workload.folder.path), IMAGE_SETTINGS)
        return Trainer(load, ProcessGroup())

    def _update(self, learner: Trainer, group: list[Trajectory], name: str) -> dict[str, float]:
        return learner.update(Update([group], str(self.workload.folder.path / name))).metrics

    def _rates(self, group: list[Trajectory], seconds: float, tokens: float) -> dict[str, float]:
        samples = samples_of(group)
        rates = {
            "seconds": seconds,
            "steps_per_second": len(samples) / seconds,
            "tokens_per_second": tokens / seconds,
            "needed_tflops": _needed_flops(self.shape, group) / seconds / 1e12,
        }
        if self.peak_tflops:
            rates["share_of_peak"] = rates["needed_tflops"] / self.peak_tflops
        if self.device.type == "cuda":
            rates["peak_gib"] = torch.cuda.max_memory_reserved() / 2**30
        return rates

    def _free_memory(self) -> None:
        torch.compiler.reset()
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()


def _needed_flops(shape: Shape, group: Sequence[Trajectory]) -> float:
    """Only what cannot be avoided: each chain once, each image once, and nothing recomputed."""
    size = shape.size
    total = 0.0
    for episode in group:
        for chain in chains_of(episode.samples):
            tokens = length_of(episode.samples[chain[-1]])
            total += size.training_flops(tokens, tokens / 2, is_lora=True)
        total += 4 * size.head_weights * sum(len(sample.reply) for sample in episode.samples)
        total += len(images_of(episode)) * size.tower_flops(shape.image_tokens)
    return total


def _record_gradient(learner: Trainer) -> dict[str, Tensor]:
    """A dict that the learner's next optimizer step fills."""
    gradient: dict[str, Tensor] = {}

    def record(*_: object) -> None:
        trained = learner._policy_model.trained()
        gradient.update({name: parameter.grad for name, parameter in trained.items()})
        hook.remove()

    hook = learner._optimizer.register_step_pre_hook(record)
    return gradient


def _gap(first: Sequence[float], second: Sequence[float]) -> float:
    return statistics.fmean(abs(one - other) for one, other in zip(first, second, strict=True))


def _compare_gradients(ours: dict[str, Tensor], theirs: dict[str, Tensor]) -> dict[str, float]:
    found = torch.cat([ours[name].flatten() for name in theirs]).double()
    expected = torch.cat([one.flatten() for one in theirs.values()]).double()
    return {
        "gradient_cosine": float(torch.cosine_similarity(found, expected, dim=0)),
        "gradient_norm_ratio": float(found.norm() / expected.norm()),
    }


def main(options: Options, folder: Path) -> None:
    transformers.logging.disable_progress_bar()
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    name = torch.cuda.get_device_name() if on_gpu else "the CPU"
    card = card_named(name)
    shape = SHAPES[options.model]
    write_model(shape, folder / "model", device)
    agent = AgentConfig(max_images=options.max_images, drop_images=options.drop_images)
    workload = Workload.of(shape, RunFolder(folder / "run"), agent)
    settings = TrainConfig(
        lora_rank=32,
        lora_alpha=64,
        gradient_checkpointing=options.checkpointing,
        compile=options.compile,
        device=device.type,
    )
    peak_tflops = options.peak_tflops or (CARDS[card].tflops if card else None)
    bench = Bench(shape, folder / "model", workload, settings, device, peak_tflops)
    bench.report |= {"device": name, "options": asdict(options)}
    if on_gpu:
        bench.report["matmul_tflops"] = matmul_tflops()
    group = workload.group(options.episodes)
    ours = bench.measure_dart(group)
    bench.save()
    if options.plain:
        bench.measure_plain(group, ours)
        bench.save()


if __name__ == "__main__":
    main(Options(**json.loads(sys.argv[1])), Path(sys.argv[2]))
