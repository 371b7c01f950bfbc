"""One update: choose the steps, accumulate their gradients, step, and save."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from dart.algorithm import Tokens, kl_estimate, learning_rate_factor, loss_weights
from dart.learn._options import require_options_taken
from dart.learn._requests import Imitate, Load, Tokenized, Update, Updated, images_of
from dart.learn.trainer._advantage_plugin import AdvantagePlugin
from dart.learn.trainer._checkpoint import Checkpointer, PendingSave
from dart.learn.trainer._feeder import Feeder
from dart.learn.trainer._loss_plugin import LossPlugin, per_token
from dart.learn.trainer._metrics import gather_means, peak_gib
from dart.learn.trainer._optimizer import forget_moments, new_optimizer
from dart.learn.trainer._packing import MicroBatch
from dart.learn.trainer._parking import Parking
from dart.learn.trainer._policy_model import PolicyModel
from dart.learn.trainer._preprocessor import Preprocessor
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._progress import UpdateProgress
from dart.learn.trainer._samples import (
    TrainingSample,
    advantages_by_trajectory,
    chained,
    drop_low_entropy,
    drop_over_cap,
    drop_over_tokens,
    kept,
    mini_batches,
    steps_of,
    unused_trajectories,
)
from dart.records import Image, Message, Sample

_LossOf = Callable[[MicroBatch, int], Tensor]
"""Gives a micro-batch's share of the loss, from it and its number in this process."""


class Trainer:
    """Under torchrun, every process has one, and all get the same requests."""

    def __init__(self, request: Load, process_group: ProcessGroup) -> None:
        self._request = request
        self._settings = settings = request.settings
        self._process_group = process_group
        config_file = Path(request.config_file) if request.config_file else None
        self._advantage = AdvantagePlugin(settings, config_file)
        self._loss = LossPlugin(settings, config_file)
        if request.must_take_options:
            require_options_taken([self._advantage, self._loss], config_file)

        self._policy_model = model = PolicyModel(request, process_group)
        model.logprob_model.entropy_has_gradient = (
            bool(settings.entropy_bonus) or not self._loss.is_built_in
        )
        self._preprocessor = Preprocessor(
            model.input_builder,
            model.chat,
            Path(request.folder),
            settings.max_length,
            request.fitting_length,
        )
        self._feeder = Feeder(model, self._preprocessor, process_group, settings.micro_batch_tokens)

        self._parameters = list(model.trained().values())
        self._optimizer = new_optimizer(self._parameters, settings)
        self._checkpointer = Checkpointer(model, self._optimizer, process_group)
        self.saving: dict[str, PendingSave] = {}
        """The last two checkpoints that an update's answer did not wait for, by their folders."""
        self._is_base_model = True
        if request.checkpoint:
            self._checkpointer.load(Path(request.checkpoint))
            self._weights_changed()
            if request.checkpoint == request.reference:
                forget_moments(self._optimizer)
        self._progress = UpdateProgress()
        self._parking = Parking(model.device)
        self._leave_device()

    @property
    def notes(self) -> list[str]:
        """Lines for the user, about what is trained and what is switched off so far."""
        return self._policy_model.notes

    @contextmanager
    def on_device(self) -> Iterator[None]:
        """The block in which any thread may compute with the model."""
        self._policy_model.make_current()
        self._parking.unpark()
        yield
        self._leave_device()

    def prepare(self, episodes: Sequence[Sequence[Image]]) -> None:
        """Encode the images of episodes that the next update will have."""
        self._feeder.encode_ahead(episodes)

    def update(self, request: Update) -> Updated:
        """Train on the request's groups, and write the checkpoint if anything changed."""
        self._progress = UpdateProgress(request.version)
        self._set_learning_rate(request.version - self._request.warmup_version)
        rng = random.Random(f"{self._request.seed} {request.version}")
        steps = steps_of(request)
        if request.reward_weight:
            self._compute_advantages(request, steps)
        self._feeder.assign([images_of(one) for group in request.groups for one in group])
        self._select_steps(steps, rng)
        batches = self._mini_batches(kept(steps), rng)
        # The first mini-batch meets the old weights, so its training pass gives its old logprobs.
        later = [step for batch in batches[1:] for step in self._with_a_gradient(batch)]
        self._compute_old_logprobs([step for step in later if not step.old_logprobs])
        for batch in batches:
            self._weigh(batch)
            self._optimizer_step(batch, self._with_a_gradient(batch), self._loss_of)
        updated = self._finish(steps, request.checkpoint, saves_later=request.saves_later)
        updated.advantages = advantages_by_trajectory(steps)
        return updated

    def imitate(self, request: Imitate) -> Updated:
        """Train on demonstrations, by the mean cross-entropy of their replies' tokens."""
        self._progress = UpdateProgress()
        [group] = self._optimizer.param_groups
        steps: list[TrainingSample] = []
        for samples, rate in zip(request.batches, request.learning_rates, strict=True):
            batch = [TrainingSample(sample) for sample in samples]
            steps += batch
            self._preprocessor.drop_unreadable(batch)
            if readable := kept(batch):
                tokens = sum(_reply_lengths(readable))
                for step in readable:
                    step.weight = 1 / tokens
                group["lr"] = rate
                self._optimizer_step(readable, readable, self._cross_entropy_of)
        self._progress.scheduled = {"learning_rate": group["lr"]}
        return self._finish(steps, request.checkpoint, saves_later=False)

    def _finish(self, steps: list[TrainingSample], folder: str, *, saves_later: bool) -> Updated:
        """Write the checkpoint if anything changed, and report on the update."""
        self._feeder.finish_update()
        progress = self._progress
        means = self._take_means()
        unused = unused_trajectories(steps)
        if not progress.losses:
            return Updated(None, {"skipped_steps": progress.skipped_steps}, unused, self.notes)
        metrics = progress.metrics(steps, means)
        save = self._checkpointer.begin(Path(folder))
        metrics["peak_gib"] = peak_gib(self._policy_model.device, self._process_group)
        if self._process_group.leads:
            print(f"{Path(folder).name}: {metrics}")
        if saves_later:
            self.saving = dict([*self.saving.items()][-1:]) | {folder: save}
            return Updated("", metrics, unused, self.notes, is_saving=True)
        return Updated(save.finish(), metrics, unused, self.notes)

    def score(self, samples: Sequence[Sample]) -> list[list[float]]:
        """Each reply's logprobs under the present weights."""
        steps = [TrainingSample(sample) for sample in samples]
        self._compute_old_logprobs(steps)
        return [step.old_logprobs or [] for step in steps]

    def tokenize(
        self,
        steps: Sequence[tuple[list[Message], str]],
        template: Mapping[str, Any] = {},
        tools: Sequence[list[dict[str, Any]]] = (),
        tool_style: str = "hermes",
    ) -> Tokenized:
        """Samples from prompts and replies that no server has tokenized."""
        return self._preprocessor.tokenize(steps, template, tools, tool_style)

    def _leave_device(self) -> None:
        if self._request.takes_turns:
            moments = [one for state in self._optimizer.state.values() for one in state.values()]
            self._parking.park([*self._policy_model.tensors(), *moments])
            self._process_group.all_gather(b"")  # the leader answers once every GPU is empty

    def _set_learning_rate(self, updates_done: int) -> None:
        """It follows from the version alone, so a resume needs no state for it."""
        settings = self._settings
        factor = learning_rate_factor(
            updates_done,
            settings.lr_schedule,
            warmup=settings.lr_warmup,
            updates=settings.max_updates or 0,
        )
        [group] = self._optimizer.param_groups
        group["lr"] = self._optimizer.defaults["lr"] * factor
        if settings.lr_warmup or settings.lr_schedule != "constant":
            self._progress.scheduled = {"learning_rate": group["lr"]}

    def _compute_advantages(self, request: Update, steps: Sequence[TrainingSample]) -> None:
        """Advantages come from whole groups, with the steps that are dropped too."""
        advantages = [
            one for group in request.groups for one in self._advantage.of_each_step(group)
        ]
        # A user's function may draw random numbers, and every process must train on the same.
        advantages = self._process_group.values_of_first(advantages)
        for step, advantage in zip(steps, advantages, strict=True):
            step.advantage = request.reward_weight * advantage

    def _select_steps(self, steps: Sequence[TrainingSample], rng: random.Random) -> None:
        self._preprocessor.drop_unreadable(steps)
        if self._settings.update_tokens:
            drop_over_tokens(kept(steps), self._settings.update_tokens, rng)
        if self._request.caps_samples:
            drop_over_cap(kept(steps), self._settings.max_samples, rng)
        if self._request.entropy_share < 1:
            self._compute_old_logprobs(kept(steps))
            drop_low_entropy(kept(steps), self._request.entropy_share)

    def _mini_batches(
        self, steps: list[TrainingSample], rng: random.Random
    ) -> list[list[TrainingSample]]:
        """Under a cap on tokens, a chain stays whole, or each of its parts would cost as much."""
        units = chained(steps) if self._settings.update_tokens else [[step] for step in steps]
        return mini_batches(units, self._settings.optimizer_steps, rng)

    def _with_a_gradient(self, steps: list[TrainingSample]) -> list[TrainingSample]:
        """Under dart's own loss and no other term, a step with no advantage has no gradient."""
        if self._settings.kl or self._settings.entropy_bonus or not self._loss.is_built_in:
            return steps
        return [step for step in steps if step.advantage or step.teacher_weight] or steps

    @torch.no_grad()
    def _compute_old_logprobs(self, steps: Sequence[TrainingSample]) -> None:
        """Give each step its logprobs and mean entropy under the present weights."""
        if not steps:
            return
        # Each process fills in its own steps, so the sum over processes has them all.
        table = torch.zeros(2, sum(_reply_lengths(steps)))
        columns = dict(zip(steps, table.split(_reply_lengths(steps), 1), strict=True))
        for batch in self._feeder.own_share(self._feeder.pack(steps), self._progress):
            scores = torch.stack(self._policy_model.score(batch)).cpu()  # (2, reply tokens)
            parts = scores.split(_reply_lengths(batch.steps), 1)
            for step, part in zip(batch.steps, parts, strict=True):
                columns[step].copy_(part)
        self._process_group.sum(table)
        for step, (logprobs, entropy) in columns.items():
            step.old_logprobs = logprobs.tolist()
            step.entropy = float(entropy.mean())

    def _weigh(self, steps: Sequence[TrainingSample]) -> None:
        """Give each step of a mini-batch its weight in the loss, as `train.average` says."""
        episodes = [(step.group, step.trajectory) for step in steps]
        weights = loss_weights(_reply_lengths(steps), episodes, self._settings.average)
        for step, weight in zip(steps, weights, strict=True):
            step.weight = weight

    def _optimizer_step(
        self, steps: Sequence[TrainingSample], computed: Sequence[TrainingSample], loss_of: _LossOf
    ) -> None:
        """Train on one mini-batch, unless its loss or gradient is not finite.

        `computed` holds those of its steps that have a gradient.
        """
        loss = self._accumulate_gradients(computed, loss_of)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, self._settings.max_grad_norm)
        grad_norm = float(norm.full_tensor() if isinstance(norm, DTensor) else norm)
        if math.isfinite(loss) and math.isfinite(grad_norm):
            self._checkpointer.wait()
            self._optimizer.step()
            self._weights_changed()
            self._progress.losses.append(loss)
            self._progress.grad_norms.append(grad_norm)
        else:
            self._progress.skipped_steps += 1
            for step in steps:
                step.drop_reason = "non_finite"
        self._optimizer.zero_grad()

    def _weights_changed(self) -> None:
        self._is_base_model = False
        if self._policy_model.vision:
            self._policy_model.vision.take_masters()

    def _accumulate_gradients(self, steps: Sequence[TrainingSample], loss_of: _LossOf) -> float:
        """Gives the loss over all processes."""
        batches = self._feeder.pack(steps)
        self._progress.packed_samples += len(steps)
        self._progress.merged_samples += sum(batch.merged for batch in batches)
        vision = self._policy_model.vision
        total = torch.zeros((), device=self._policy_model.device)
        for number, batch in enumerate(self._feeder.own_share(batches, self._progress)):
            if vision:
                vision.backward_all_but(batch.pictures.values())
            loss = loss_of(batch, number)
            (loss * self._process_group.world_size).backward()  # gradients are then averaged
            # Reading it here would leave the GPU idle while the next batch is prepared.
            total += loss.detach()
        if vision:
            vision.reduce_gradients()
        if self._process_group.world_size > 1 and not self._policy_model.is_sharded:
            self._process_group.average_gradients(self._parameters)
        return float(self._process_group.sum(total.cpu()))

    def _cross_entropy_of(self, batch: MicroBatch, number: int) -> Tensor:
        logprobs, entropy = self._policy_model.score(batch)
        if not batch.steps:  # a filler
            return logprobs.sum()
        self._progress.means.add("entropy", entropy)
        weights = per_token(batch.steps, [step.weight for step in batch.steps], logprobs.device)
        return -(logprobs * weights).sum()

    def _loss_of(self, batch: MicroBatch, number: int) -> Tensor:
        """The micro-batch's share of the mini-batch's loss, as a scalar."""
        model = self._policy_model
        # Without a KL term, one micro-batch is enough for the metric.
        measures_kl = model.has_reference and (bool(self._settings.kl) or number == 0)
        reference = None
        if measures_kl and not self._is_base_model:
            reference = model.reference_logprobs(batch)
        logprobs, entropy = model.score(batch)
        if not batch.steps:  # a filler
            return logprobs.sum()

        tokens = self._loss.tokens(batch.steps, logprobs, entropy)
        self._measure(batch.steps, tokens)
        losses = self._loss.of_each_token(tokens)
        if self._settings.entropy_bonus:
            losses = losses - self._settings.entropy_bonus * entropy
        if measures_kl:
            kl = kl_estimate(logprobs, logprobs.detach() if reference is None else reference)
            self._progress.means.add("kl", kl)
            if self._settings.kl:
                losses = losses + self._settings.kl * kl
        weights = per_token(batch.steps, [step.weight for step in batch.steps], losses.device)
        return (losses * weights).sum()

    def _measure(self, steps: Sequence[TrainingSample], tokens: Tokens) -> None:
        means = self._progress.means
        means.add("entropy", tokens.entropy)
        gaps = (tokens.old_logprobs - tokens.sampled_logprobs).abs().cpu()
        for step, gap in zip(steps, gaps.split(_reply_lengths(steps)), strict=True):
            if step.sample.logprobs:
                means.add("logprob_gap", gap)
                if step.sample.version == self._progress.version:
                    means.add("fresh_logprob_gap", gap)
        if any(step.teacher_logprobs for step in steps):
            has_teacher = [bool(step.teacher_logprobs) for step in steps]
            is_taught = per_token(steps, has_teacher, tokens.logprobs.device)
            means.add("teacher_kl", (tokens.old_logprobs - tokens.teacher_logprobs)[is_taught])

    def _take_means(self) -> dict[str, float]:
        own = [self._progress.means, self._advantage.take_means(), self._loss.take_means()]
        means = gather_means(own, self._process_group)
        if "loss/clip_fraction" in means:  # the warnings of collapse read it by its plain name
            means["clip_fraction"] = means.pop("loss/clip_fraction")
        return means


def _reply_lengths(steps: Sequence[TrainingSample]) -> list[int]:
    return [len(step.sample.reply) for step in steps]
