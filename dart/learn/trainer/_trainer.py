"""One update: choose the steps, accumulate their gradients, step, and save."""

import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from dart.learn._requests import Load, Tokenized, Update, Updated
from dart.learn.trainer._checkpoint import load_checkpoint, save_checkpoint
from dart.learn.trainer._loss import Tokens, kl_estimate, policy_loss
from dart.learn.trainer._metrics import Means, peak_gib
from dart.learn.trainer._packing import MicroBatch, pack_rows, share_of
from dart.learn.trainer._policy_model import PolicyModel
from dart.learn.trainer._preprocessor import Preprocessor
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._samples import (
    TrainingSample,
    cap,
    compute_advantages,
    keep_high_entropy,
    kept,
    loss_weights,
    mini_batches,
    unused_trajectories,
)
from dart.records import Message, Sample

_LEARNING_RATES = {"lora": 1e-5, "full": 1e-6}


class Trainer:
    def __init__(self, request: Load, process_group: ProcessGroup) -> None:
        self._request, self._process_group = request, process_group
        self._settings = settings = request.settings
        self._policy_model = policy_model = PolicyModel(request, process_group)
        self._preprocessor = Preprocessor(policy_model, Path(request.folder), settings.max_length)
        # A pack's own mask replaces the model's sliding window, so a pack must fit inside that.
        window = getattr(policy_model.model.config.get_text_config(), "sliding_window", None)
        self._pack_tokens = min(window or settings.micro_batch_tokens, settings.micro_batch_tokens)
        self._work = Counter[str]()
        self._untrained = request.checkpoint is None
        self._parameters = list(policy_model.trained().values())
        self._optimizer = torch.optim.AdamW(
            self._parameters,
            lr=settings.learning_rate or _LEARNING_RATES[settings.weights],
            weight_decay=settings.weight_decay,
        )
        # Made now, so that the first update needs as much memory as any other.
        for one in self._parameters:
            moments = {kind: torch.zeros_like(one) for kind in ("exp_avg", "exp_avg_sq")}
            self._optimizer.state[one] = {"step": torch.tensor(0.0), **moments}
        if request.checkpoint:
            load_checkpoint(Path(request.checkpoint), policy_model, self._optimizer)

    def update(self, request: Update) -> Updated:
        settings, started = self._settings, time.monotonic()
        rng = random.Random(f"{self._request.seed} {request.version}")
        self._work.clear()
        rows = self._choose(request, rng)
        batches = mini_batches(kept(rows), settings.optimizer_steps, rng)
        # The first mini-batch meets the old weights, so its training pass gives its old logprobs.
        later = [
            row
            for batch in batches[1:]
            for row in self._worth_a_pass(batch)
            if not row.old_logprobs
        ]
        if later:
            self.compute_old_logprobs(later)
        means = Means()
        steps = [self._step(batch, request.version, means) for batch in batches]
        taken = [step for step in steps if step]
        if not taken:
            return Updated(None, {"skipped_steps": len(steps)}, unused_trajectories(rows))
        reasons = Counter(f"set_aside_{row.drop_reason}" for row in rows if row.drop_reason)
        metrics = {
            "loss": sum(loss for loss, _ in taken) / len(taken),
            "grad_norm": max(norm for _, norm in taken),
            **{
                name: mean
                for name, mean in means.result(self._process_group).items()
                if math.isfinite(mean)
            },
            "samples": len(kept(rows)),
            "tokens": self._work["tokens"],
            "merged_share": self._work["merged"] / self._work["rows"],
            "skipped_steps": len(steps) - len(taken),
            **reasons,
            "seconds": time.monotonic() - started,
        }
        folder = Path(request.checkpoint)
        digest = save_checkpoint(folder, self._policy_model, self._optimizer, self._process_group)
        metrics["peak_gib"] = peak_gib(self._policy_model.device, self._process_group)
        if self._process_group.leads:
            print(f"{folder.name}: {metrics}")
        return Updated(digest, metrics, unused_trajectories(rows))

    def score(self, samples: Sequence[Sample]) -> list[list[float]]:
        self.compute_old_logprobs(rows := [TrainingSample(sample) for sample in samples])
        return [row.old_logprobs or [] for row in rows]

    def tokenize(self, steps: Sequence[tuple[list[Message], str]]) -> Tokenized:
        return self._preprocessor.tokenize(steps)

    def _choose(self, request: Update, rng: random.Random) -> list[TrainingSample]:
        rows, share = (
            compute_advantages(request.groups, self._settings.advantage),
            self._request.entropy_share,
        )
        self._preprocessor.screen(rows)
        cap(kept(rows), self._settings.max_samples, rng)
        if share < 1:
            self.compute_old_logprobs(kept(rows))
            keep_high_entropy(kept(rows), share)
        return rows

    def _worth_a_pass(self, rows: list[TrainingSample]) -> list[TrainingSample]:
        """Without a KL term, a step with no advantage has no gradient."""
        return [row for row in rows if row.advantage or self._settings.kl] or rows

    def _pack(self, rows: Sequence[TrainingSample]) -> list[MicroBatch]:
        readings = ((row, self._preprocessor.read(row.sample)) for row in rows)
        packs = list(pack_rows(readings, self._pack_tokens))
        self._work["tokens"] += sum(len(pack.keys) for pack in packs)
        return packs

    def _own_packs(self, packs: list[MicroBatch]) -> Iterator[MicroBatch]:
        """While one is computed, the images of the next are decoded."""
        own = share_of(packs, self._process_group.rank, self._process_group.world_size)
        for number, pack in enumerate(own):
            if vision := self._policy_model.input_builder.vision:
                vision.expect(
                    one for soon in own[number : number + 2] for one in soon.pictures.values()
                )
            yield pack

    @torch.no_grad()
    def compute_old_logprobs(self, rows: Sequence[TrainingSample]) -> None:
        """Give every row its logprobs and mean entropy under the present weights."""
        lengths = [len(row.sample.reply) for row in rows]
        table = torch.zeros(2, sum(lengths))
        cells = dict(zip(rows, table.split(lengths, 1), strict=True))
        for pack in self._own_packs(self._pack(rows)):
            scores = torch.stack(
                self._policy_model.logprob_model.score(pack, self._policy_model.input_builder)
            ).cpu()
            parts = scores.split([len(row.sample.reply) for row in pack.rows], 1)
            for row, part in zip(pack.rows, parts, strict=True):
                cells[row].copy_(part)
        self._process_group.sum(table)
        for row, (logprobs, entropies) in cells.items():
            row.old_logprobs, row.entropy = logprobs.tolist(), float(entropies.mean())

    def _step(
        self, rows: list[TrainingSample], version: int, means: Means
    ) -> tuple[float, float] | None:
        """The loss and the gradient's norm. None if either is not finite, and nothing changed."""
        loss_weights(rows, self._settings.average)
        packs = self._pack(self._worth_a_pass(rows))
        for pack in packs:
            self._work.update(merged=pack.merged, rows=len(pack.rows))
        own = sum(
            self._accumulate(pack, version, means, first=number == 0)
            for number, pack in enumerate(self._own_packs(packs))
        )
        loss = float(self._process_group.sum(torch.tensor(float(own))))
        total = torch.nn.utils.clip_grad_norm_(self._parameters, self._settings.max_grad_norm)
        norm = float(total.full_tensor() if isinstance(total, DTensor) else total)
        if finite := math.isfinite(loss) and math.isfinite(norm):
            self._optimizer.step()
            self._untrained = False
        for row in () if finite else rows:
            row.drop_reason = "non_finite"
        self._optimizer.zero_grad()
        return (loss, norm) if finite else None

    def _accumulate(self, pack: MicroBatch, version: int, means: Means, *, first: bool) -> float:
        policy_model, settings, reference = self._policy_model, self._settings, None
        # Without a KL term, one micro-batch is enough for the log.
        compares = policy_model.has_reference and (settings.kl or first)
        if compares and not self._untrained:
            with policy_model.reference() as logprob_model:
                reference = logprob_model.score(pack, policy_model.input_builder)[0]
        current, entropies = policy_model.logprob_model.score(pack, policy_model.input_builder)
        if compares and self._untrained:  # it is still the base model
            reference = current.detach()
        if not pack.rows:
            current.sum().backward()
            return 0.0
        replies = torch.repeat_interleave(
            torch.tensor([len(row.sample.reply) for row in pack.rows])
        )

        def by_token(values: Sequence[float]) -> Tensor:
            return torch.tensor(values)[replies].to(current.device)

        def joined(lists: Sequence[list[float] | None], missing: Tensor) -> Tensor:
            parts = zip(lists, missing.split(replies.bincount().tolist()), strict=True)
            return torch.cat([part.new_tensor(given) if given else part for given, part in parts])

        samples = [row.sample for row in pack.rows]
        old = joined([row.old_logprobs for row in pack.rows], current.detach())
        # The pool's samples have no logprobs, which makes their importance weight 1.
        sampled = joined([sample.logprobs for sample in samples], old)
        advantages = by_token([row.advantage for row in pack.rows])
        tokens = Tokens(current, old, sampled, advantages, replies.to(current.device))
        losses, clipped = policy_loss(tokens, settings)
        if reference is not None:
            means.add("kl", kl := kl_estimate(current, reference))
            losses = losses + settings.kl * kl if settings.kl else losses
        loss = (losses * by_token([row.weight for row in pack.rows])).sum()
        (loss * self._process_group.world_size).backward()  # FSDP averages the processes' gradients
        gaps, known = (old - sampled).abs(), by_token([bool(one.logprobs) for one in samples])
        fresh = by_token([one.version == version for one in samples])
        means.add("logprob_gap", gaps[known])
        means.add("fresh_logprob_gap", gaps[known & fresh])
        means.add("clip_fraction", clipped)
        means.add("entropy", entropies)
        return loss.item()
