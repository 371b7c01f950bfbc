"""Chooses how the embedded server generates, by comparing with plain transformers."""

import random
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from dart.models._inputs import InputBuilder
from dart.models._probes import Probe, flaw_of, make_probes, refusing
from dart.policy.embedded._batch import Batch, Generation
from dart.policy.embedded._model import ServedModel


def choose_paths(model: ServedModel, input_builder: InputBuilder) -> list[str]:
    """Switch off what disagrees, and give a line for the user about each such thing."""
    with refusing(input_builder.family, "a plain forward pass"):
        probes = make_probes(input_builder)
        expected = [_plain_logprobs(model, input_builder, probe) for probe in probes]
    generate = partial(generate_replies, model, input_builder, probes)

    notes = []
    if input_builder.image_token is not None and not input_builder.features:
        flaw = "dart has no family for this model's images"
    else:
        flaw = flaw_of(generate, expected, model.dtype)
    if flaw:
        model.batches = False
        notes.append(f"The model server's batching and prefix cache are switched off, as {flaw}.")
        flaw = flaw_of(generate, expected, model.dtype)
    if flaw:
        model.caches = False
        notes.append(f"The model server's cache is switched off, which is slow, as {flaw}.")
    limits = input_builder.limits
    if model.caches and limits.rope < limits.context:
        notes.append(
            f"The model server's cache is switched off past {limits.rope} tokens, as this "
            "model's rotary embedding changes at that length."
        )
    model.reset()
    return [*input_builder.family.notes, *notes]


@dataclass(eq=False)
class _Dictated(Generation):
    """A generation whose tokens are given."""

    reply: list[int] = field(default_factory=list)

    def choose(self, logprobs: Tensor) -> int:
        return self.reply[len(self.tokens)]


def generate_replies(
    model: ServedModel, input_builder: InputBuilder, probes: list[Probe], adapter: str | None = None
) -> list[Tensor]:
    """The logprobs of the probes' replies. Rows join one by one, and leave while others go on."""
    rows = [
        _Dictated(
            adapter=adapter,
            prompt=input_builder.read(probe.prompt, probe.pictures),
            max_tokens=len(probe.reply),
            temperature=1,
            stop_tokens=(),
            rng=random.Random(0),
            reply=probe.reply,
        )
        for probe in probes
    ]
    batch = Batch(model, adapter)
    for joined in range(1, len(rows) + max(row.max_tokens for row in rows)):
        batch.advance([row for row in rows[:joined] if not row.finish_reason])
    return [torch.tensor(row.logprobs) for row in rows]


def _plain_logprobs(model: ServedModel, input_builder: InputBuilder, probe: Probe) -> Tensor:
    inputs = probe.read(input_builder)
    logits, _ = model.plain_forward(None, inputs.keys, inputs.pictures, last=len(probe.reply))
    return logits.cpu().log_softmax(-1)[range(len(probe.reply)), probe.reply]
