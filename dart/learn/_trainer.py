"""One LoRA adapter, and one optimizer step for each batch."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor

from dart._torch import load_model
from dart.learn._checkpoint import load_checkpoint, save_checkpoint
from dart.learn._loss import grpo_loss
from dart.learn._packing import Pack, pack_samples
from dart.learn._requests import Load, Update, Updated

_PACK_TOKENS = 512


class Trainer:
    def __init__(self, request: Load) -> None:
        self._settings = settings = request.settings
        base = load_model(request.model, settings.device)
        # A pack's own mask replaces the model's sliding window, so a pack must fit inside that.
        window = getattr(base.config, "sliding_window", None) or _PACK_TOKENS
        self._pack_tokens = min(window, _PACK_TOKENS)
        torch.manual_seed(request.seed)
        lora = LoraConfig(
            task_type="CAUSAL_LM",
            r=settings.lora_rank,
            lora_alpha=settings.lora_alpha,
            target_modules="all-linear",
        )
        # Left in eval mode: dropout would score another distribution than the one sampled.
        self._model: Any = get_peft_model(base, lora).eval()
        self._parameters = [one for one in self._model.parameters() if one.requires_grad]
        self._optimizer = torch.optim.AdamW(
            self._parameters, lr=settings.learning_rate, weight_decay=0
        )
        if request.checkpoint:
            load_checkpoint(Path(request.checkpoint), self._model, self._optimizer)

    def update(self, request: Update) -> Updated:
        self._optimizer.zero_grad()
        metrics: dict[str, float] = defaultdict(float)
        for pack in pack_samples(request.samples, self._pack_tokens):
            for name, value in self._accumulate(pack).items():
                metrics[name] += value
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, self._settings.max_grad_norm)
        metrics["grad_norm"] = float(norm)
        if not all(map(math.isfinite, metrics.values())):
            return Updated(None, {})
        self._optimizer.step()
        digest = save_checkpoint(Path(request.checkpoint), self._model, self._optimizer)
        print(f"{Path(request.checkpoint).name}: {dict(metrics)}")
        return Updated(digest, dict(metrics))

    def logprobs(self, pack: Pack) -> Tensor:
        """Of every reply token in the pack."""
        device, mask = self._model.device, pack.attention_mask(self._model.dtype)
        needed, row_of_token = torch.tensor(pack.predictors).unique(return_inverse=True)
        logits: Tensor = self._model(
            input_ids=torch.tensor([pack.tokens], device=device),
            position_ids=torch.tensor([pack.positions], device=device),
            attention_mask=None if mask is None else mask.to(device),
            logits_to_keep=needed.to(device),
            use_cache=False,
        ).logits[0]
        replies = [token for sample in pack.samples for token in sample.reply]
        return logits.float().log_softmax(-1)[row_of_token.tolist(), replies]

    def _accumulate(self, pack: Pack) -> dict[str, float]:
        logprobs = self.logprobs(pack)
        per_token = [
            (logprob, sample.advantage, sample.weight)
            for sample in pack.samples
            for logprob in sample.logprobs
        ]
        sampled, advantages, weights = torch.tensor(per_token, device=logprobs.device).T
        losses, clipped = grpo_loss(
            logprobs, sampled, advantages, self._settings.clip_low, self._settings.clip_high
        )
        loss = (losses * weights).sum()
        loss.backward()
        return {
            "loss": loss.item(),
            "clip_fraction": (clipped * weights).sum().item(),
            "logprob_gap": ((logprobs - sampled).abs() * weights).sum().item(),
        }
