"""Calls the function that `train.loss` names, and checks what it gives."""

import reprlib
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from dart.algorithm._loss import LOSSES, LossSettings, Tokens, teacher_advantages
from dart.algorithm._plugins import Plugin
from dart.config import TrainConfig
from dart.learn.trainer._samples import TrainingSample


class LossPlugin(Plugin):
    """dart's own loss or a user's."""

    def __init__(self, settings: TrainConfig, config_file: Path | None) -> None:
        super().__init__(
            "train.loss", settings.loss, LOSSES, options=settings.options, config_file=config_file
        )
        self._settings = LossSettings(
            clip_low=settings.clip_low,
            clip_high=settings.clip_high,
            dual_clip=settings.dual_clip,
            importance=settings.importance,
            importance_cap=settings.importance_cap,
        )

    def tokens(self, steps: Sequence[TrainingSample], logprobs: Tensor, entropy: Tensor) -> Tokens:
        """What a loss is given. `logprobs` and `entropy` are shaped (the steps' reply tokens,)."""
        old_logprobs = _join(steps, [step.old_logprobs for step in steps], logprobs.detach())
        # The pool's samples have no logprobs, which makes their importance weight 1.
        sampled_logprobs = _join(steps, [step.sample.logprobs for step in steps], old_logprobs)
        teacher_logprobs = _join(steps, [step.teacher_logprobs for step in steps], old_logprobs)
        advantages = per_token(steps, [float(step.advantage) for step in steps], logprobs.device)
        if any(step.teacher_weight for step in steps):
            weights = per_token(steps, [step.teacher_weight for step in steps], logprobs.device)
            advantages += weights * teacher_advantages(teacher_logprobs, old_logprobs)
        return Tokens(
            logprobs=logprobs,
            old_logprobs=old_logprobs,
            sampled_logprobs=sampled_logprobs,
            advantages=advantages,
            entropy=entropy,
            replies=per_token(steps, range(len(steps)), logprobs.device),
            settings=self._settings,
            teacher_logprobs=teacher_logprobs,
        )

    def of_each_token(self, tokens: Tokens) -> Tensor:
        """The losses, shaped (tokens,)."""
        losses = self(tokens)
        shape = tuple(tokens.logprobs.shape)
        expected = f"a tensor shaped {shape}, with a loss for each reply token"
        if not isinstance(losses, Tensor):
            raise self.wrong(reprlib.repr(losses), expected)
        if losses.shape != shape:
            raise self.wrong(f"a tensor shaped {tuple(losses.shape)}", expected)
        gradients = self._gradients(losses, tokens) if losses.requires_grad else []
        if not gradients:
            expected = "one that is computed from tokens.logprobs or tokens.entropy"
            raise self.wrong("a tensor with no gradient", expected)
        if not _are_finite(losses, *gradients):
            self._blame_if_given_finite_values(tokens, losses)
        return losses

    def _gradients(self, losses: Tensor, tokens: Tokens) -> list[Tensor]:
        """With respect to what the function was given, so the model takes no part in this."""
        inputs = [one for one in (tokens.logprobs, tokens.entropy) if one.requires_grad]
        try:
            found = torch.autograd.grad(losses.sum(), inputs, retain_graph=True, allow_unused=True)
        except RuntimeError as error:
            raise self.wrong(
                f"a loss whose gradient failed ({error})", "one that has one"
            ) from None
        return [gradient for gradient in found if gradient is not None]

    def _blame_if_given_finite_values(self, tokens: Tokens, losses: Tensor) -> None:
        """Otherwise the model or the server is at fault, and the trainer skips the step."""
        given = (tokens.logprobs, tokens.old_logprobs, tokens.sampled_logprobs, tokens.entropy)
        if not _are_finite(*given, tokens.advantages, tokens.teacher_logprobs):
            return
        if _are_finite(losses):
            raise self.wrong("a loss whose gradient is not finite", "one with a finite gradient")
        raise self.wrong(str(losses[~losses.isfinite()][0].item()), "finite losses")


def per_token(
    steps: Sequence[TrainingSample], values: Sequence[float], device: torch.device
) -> Tensor:
    """From one value for each step to one for each reply token."""
    lengths = torch.tensor([len(step.sample.reply) for step in steps])
    return torch.tensor(values).repeat_interleave(lengths).to(device)


def _join(
    steps: Sequence[TrainingSample], lists: Sequence[list[float] | None], fallback: Tensor
) -> Tensor:
    """Each step's list end to end, with its part of `fallback` where it has none."""
    parts = fallback.split([len(step.sample.reply) for step in steps])
    return torch.cat(
        [
            part.new_tensor(given) if given else part
            for given, part in zip(lists, parts, strict=True)
        ]
    )


def _are_finite(*tensors: Tensor) -> bool:
    return bool(torch.cat(tensors).isfinite().all())
