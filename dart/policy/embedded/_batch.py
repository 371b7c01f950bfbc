"""Replies that are generated together. They join and leave between tokens."""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from dart.models._inputs import ModelInputs
from dart.policy.embedded._cache import Layers, select_rows, stack
from dart.policy.embedded._model import ServedModel


@dataclass(eq=False)
class Generation:
    """One reply in the making, which is a row of its batch."""

    adapter: str | None
    prompt: ModelInputs
    max_tokens: int
    temperature: float
    stop_tokens: Collection[int]
    rng: random.Random
    """Each has its own, so that a seed gives the same reply whatever else is in the batch."""
    has_stop_text: Callable[[list[int]], bool] | None = None
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    finish_reason: str | None = None

    def draw(self, logits: Tensor) -> None:
        """Sample the next token from `logits`, shaped (vocabulary,).

        Like vLLM by default, it records the logprob from before temperature.
        """
        logprobs = logits.cpu().log_softmax(-1)
        if logprobs.isnan().any():
            raise FloatingPointError("the model gave logits that are not numbers")
        token = self.choose(logprobs)
        self.tokens.append(token)
        self.logprobs.append(float(logprobs[token]))
        if token in self.stop_tokens or (self.has_stop_text and self.has_stop_text(self.tokens)):
            self.finish_reason = "stop"
        elif len(self.tokens) >= self.max_tokens:
            self.finish_reason = "length"

    def choose(self, logprobs: Tensor) -> int:
        """Sample a token at this reply's temperature."""
        if self.temperature < 1e-5:
            return int(logprobs.argmax())
        totals = (logprobs.double() / self.temperature).softmax(-1).cumsum(-1)
        return int(torch.searchsorted(totals, self.rng.random() * totals[-1], right=True))


class Batch:
    """Rows of one adapter, padded on the left to the same length.

    Where that would be wrong for the model, each row goes through it alone.
    """

    def __init__(self, model: ServedModel, adapter: str | None) -> None:
        self._model = model
        self._adapter = adapter
        self._rows: list[Generation] = []
        self._layers: Layers = []
        self._own_caches: dict[Generation, Any] = {}

    def advance(self, wanted: Sequence[Generation]) -> None:
        """Add a token to each of `wanted`, and forget all other rows."""
        together = [row for row in wanted if self._model.batches and self._may_cache(row)]
        self._advance_together(together)
        self._own_caches = {row: self._advance_alone(row) for row in wanted if row not in together}

    def _may_cache(self, row: Generation) -> bool:
        """Whether the row's cache still holds for its next two tokens."""
        limits = self._model.limits
        fits = limits.rope == limits.context or len(row.prompt.keys) + len(row.tokens) < limits.rope
        return self._model.caches and fits

    def _advance_alone(self, row: Generation) -> Any:
        """Gives the row's new cache, if it may have one."""
        use_cache = self._may_cache(row)
        cache = self._own_caches.get(row) if use_cache else None
        keys = [*row.prompt.keys, *row.tokens] if cache is None else row.tokens[-1:]
        logits, cache = self._model.plain_forward(
            self._adapter, keys, row.prompt.pictures, use_cache=use_cache, cache=cache
        )
        row.draw(logits[0])
        if cache is None and row.tokens[-1] == self._model.image_token:
            row.finish_reason = "stop"  # the next pass would look for an image that is not there
        return cache

    def _advance_together(self, wanted: Sequence[Generation]) -> None:
        blocks: list[tuple[Generation, Layers]] = []
        for row in wanted:
            if not row.tokens:
                prefill = self._model.prefill(self._adapter, row.prompt)
                row.draw(prefill.logits[0])
                blocks.append((row, prefill.layers))
        self._regroup(set(wanted), [block for block in blocks if not block[0].finish_reason])
        if self._rows:
            self._decode()

    def _regroup(self, wanted: set[Generation], joining: list[tuple[Generation, Layers]]) -> None:
        """Drop the rows that are not wanted, add those that join, and pad their caches anew."""
        kept = [index for index, row in enumerate(self._rows) if row in wanted]
        if len(kept) == len(self._rows) and not joining:
            return
        blocks = [select_rows(self._layers, kept)] if kept else []
        blocks += [layers for _, layers in joining]
        self._rows = [self._rows[index] for index in kept] + [row for row, _ in joining]
        self._layers = stack(blocks, max(map(_cached_length, self._rows), default=0))

    def _decode(self) -> None:
        device = self._model.device
        width = max(map(_cached_length, self._rows))
        lengths = torch.tensor([[_cached_length(row)] for row in self._rows], device=device)
        logits, self._layers = self._model.forward(
            self._adapter,
            torch.tensor([row.tokens[-1:] for row in self._rows], device=device),
            self._layers,
            position_ids=torch.tensor([[_position(row)] for row in self._rows], device=device),
            attention_mask=torch.arange(width + 1, device=device) >= width - lengths,
        )
        for row, row_logits in zip(self._rows, logits, strict=True):
            row.draw(row_logits)


def _cached_length(row: Generation) -> int:
    return len(row.prompt.keys) + len(row.tokens) - 1


def _position(row: Generation) -> int:
    return int(row.prompt.positions.max()) + len(row.tokens)
