"""Replies that are generated together. They join and leave between tokens."""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad

from dart.models._inputs import ModelInputs
from dart.policy.embedded._model import Layers, ServedModel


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
        if self.temperature < 1e-5:
            token = int(logprobs.argmax())
        else:
            totals = (logprobs.double() / self.temperature).softmax(-1).cumsum(-1)
            token = int(torch.searchsorted(totals, self.rng.random() * totals[-1], right=True))
        self.tokens.append(token)
        self.logprobs.append(float(logprobs[token]))
        if token in self.stop_tokens or (self.has_stop_text and self.has_stop_text(self.tokens)):
            self.finish_reason = "stop"
        elif len(self.tokens) >= self.max_tokens:
            self.finish_reason = "length"


class Batch:
    """Rows of one adapter, padded on the left to the same length."""

    def __init__(self, model: ServedModel, adapter: str | None) -> None:
        self._model = model
        self._adapter = adapter
        self._rows: list[Generation] = []
        self._layers: Layers = []

    def advance(self, wanted: Sequence[Generation]) -> None:
        """Add a token to each of `wanted`, and forget all other rows."""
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
        blocks = [[(k[kept], v[kept]) for k, v in self._layers]] if kept else []
        blocks += [layers for _, layers in joining]
        self._rows = [self._rows[index] for index in kept] + [row for row, _ in joining]
        width = max(map(_cached_length, self._rows), default=0)

        def stack(tensors: Sequence[Tensor]) -> Tensor:
            # Negative padding crops the columns that only departed rows used.
            return torch.cat([pad(one, (0, 0, width - one.shape[2], 0)) for one in tensors])

        self._layers = [
            (stack([keys for keys, _ in layer]), stack([values for _, values in layer]))
            for layer in zip(*blocks, strict=True)
        ]

    def _decode(self) -> None:
        device = self._model.device
        first_keys, _ = self._layers[0]
        width = first_keys.shape[2]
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
