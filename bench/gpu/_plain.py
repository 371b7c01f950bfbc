"""The update as one would write it with transformers and PEFT, sharing no code with dart."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import PIL.Image
import torch
import transformers
from torch import Tensor
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from bench.gpu._shapes import IMAGE, IMAGE_SETTINGS
from dart.learn import Trajectory
from dart.records import Sample
from dart.store import RunFolder


@dataclass(frozen=True)
class PlainResult:
    seconds: float
    logprobs: list[list[float]]
    gradient: dict[str, Tensor]


class PlainLoop:
    """One pass for each step, with gradient checkpointing and logits only for the reply.

    Its screenshots are turned into pixels before the clock starts, as a data loader would hide
    that. PEFT's layers compute under autocast, as they do in transformers' own trainer.
    """

    def __init__(self, model: Path, adapter: Path, folder: RunFolder, device: torch.device) -> None:
        self._folder = folder
        self._device = device
        self._processor = AutoImageProcessor.from_pretrained(model, **IMAGE_SETTINGS)
        dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        base = transformers.AutoModelForImageTextToText.from_pretrained(model, dtype=dtype)
        base.get_decoder().gradient_checkpointing_enable({"use_reentrant": False})
        self._model: Any = peft.PeftModel.from_pretrained(
            base.to(device), adapter, is_trainable=True
        ).train()

    def gradient(self, group: Sequence[Trajectory]) -> PlainResult:
        """The policy gradient of a group, in which every episode weighs the same."""
        rewards = [episode.reward for episode in group]
        images = {image for one in group for sample in one.samples for image in sample.images}
        pixels = {image: self._pixels(image.sha256) for image in images}
        self._model.zero_grad()
        logprobs = []
        started = time.monotonic()
        for episode in group:
            advantage = (episode.reward - statistics.mean(rewards)) / statistics.stdev(rewards)
            reply_tokens = sum(len(sample.reply) for sample in episode.samples)
            for sample in episode.samples:
                with torch.autocast("cuda", torch.bfloat16, enabled=self._device.type == "cuda"):
                    found = self._logprobs(sample, [pixels[image] for image in sample.images])
                (-advantage * found.sum() / reply_tokens / len(group)).backward()
                logprobs.append(found.detach())
        as_lists = [one.tolist() for one in logprobs]  # this waits for the GPU
        seconds = time.monotonic() - started
        parameters = self._model.named_parameters()
        gradient = {name: one.grad.cpu() for name, one in parameters if one.requires_grad}
        return PlainResult(seconds, as_lists, gradient)

    @torch.no_grad()
    def float32_logprobs(self, sample: Sample) -> list[float]:
        """The reference for both contenders. It leaves the model in float32."""
        self._model.float().eval()
        pixels = [self._pixels(image.sha256) for image in sample.images]
        return self._logprobs(sample, pixels).tolist()

    def _pixels(self, sha256: str) -> Any:
        with PIL.Image.open(self._folder.image_path(sha256)) as image:
            return self._processor(images=[image], return_tensors="pt")

    def _logprobs(self, sample: Sample, pixels: Sequence[Any]) -> Tensor:
        ids = torch.tensor([[*sample.prompt, *sample.reply[:-1]]], device=self._device)
        images = {
            name: torch.cat([one[name].to(self._device) for one in pixels])
            for name in ("pixel_values", "image_grid_thw")
        }
        logits = self._model(
            input_ids=ids,
            mm_token_type_ids=(ids == IMAGE).int(),
            logits_to_keep=len(sample.reply),
            use_cache=False,
            **images,
        ).logits[0]
        return logits.float().log_softmax(-1)[range(len(sample.reply)), sample.reply]
