"""Chooses how the learner packs and computes steps, by comparing with plain transformers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from dart.learn.trainer._logprob_model import LogprobModel
from dart.learn.trainer._packing import MicroBatch, pack
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._samples import TrainingSample
from dart.models._inputs import InputBuilder
from dart.models._probes import Probe, flaw_of, make_probes, refusal, refusing
from dart.records import Sample


@dataclass
class Paths:
    """What has proved right for a model."""

    is_plain: bool = False
    """Whether steps go through the model's own forward pass, with their pixels."""
    tree_tokens: int | None = None
    """The most tokens in a micro-batch with branches, if the model sets a limit."""
    notes: list[str] = field(default_factory=list)
    """A line for the user about each thing that is switched off."""


@torch.no_grad()
def choose_paths(
    model: LogprobModel, input_builder: InputBuilder, process_group: ProcessGroup
) -> Paths:
    """Every process must call it, since each pass gathers the sharded weights."""
    with refusing(input_builder.family, "a plain forward pass"):
        trial = _Trial(model, input_builder, process_group)
        plain_reason = trial.reason_for_plain_path()
    paths = _plain_paths(trial, plain_reason) if plain_reason else _packed_paths(trial)
    limits = input_builder.limits
    if limits.rope < limits.context:
        paths.notes.append(
            f"The learner computes each step of over {limits.rope} tokens alone, as this model's "
            "rotary embedding changes at that length."
        )
    if input_builder.features:
        input_builder.features.reset()
    return paths


class _Trial:
    """The probes, and their logprobs from one plain forward pass each."""

    def __init__(
        self, model: LogprobModel, input_builder: InputBuilder, process_group: ProcessGroup
    ) -> None:
        self.model = model
        self.input_builder = input_builder
        self._process_group = process_group
        self._probes = make_probes(input_builder)
        self._expected = [self._score([one], 0, is_plain=True)[0] for one in self._probes]

    def reason_for_plain_path(self) -> str:
        """Why the decoder and the head cannot be run apart. Empty if they can."""
        if self.input_builder.image_token is not None and not self.input_builder.features:
            return "dart has no family for this model's images"
        [batch] = self.batches(self._probes[:1], 0)
        if not self.model.has_plain_head(batch, self.input_builder):
            return "this model's logits are not just the head of its decoder's output"
        flaw = self.flaw(0)
        return flaw and f"the fast one is switched off: {flaw}"

    def flaw(self, tree_tokens: int, *, is_plain: bool = False) -> str:
        """How this way of packing goes wrong in any process. Empty if it does not."""

        def score() -> list[Tensor]:
            return self._score(self._probes, tree_tokens, is_plain=is_plain)

        own = flaw_of(score, self._expected, self.model.dtype)
        if own:
            self.model.recover()
        return max(self._process_group.all_gather(own.encode())).decode()

    def branches_within(self, tree_tokens: int) -> bool:
        """Whether any probes would share a tree of this size."""
        return any(batch.has_branches for batch in self.batches(self._probes, tree_tokens))

    def batches(self, probes: Sequence[Probe], tree_tokens: int) -> list[MicroBatch]:
        """Pack `probes`. Each step's `group` is the index of its probe."""
        entries = [
            (TrainingSample(Sample(one.prompt, one.reply), index), one.read(self.input_builder))
            for index, one in enumerate(probes)
        ]
        return list(pack(entries, tree_tokens, self.input_builder.limits.rope))

    def _score(self, probes: Sequence[Probe], tree_tokens: int, *, is_plain: bool) -> list[Tensor]:
        scores: dict[int, Tensor] = {}
        for batch in self.batches(probes, tree_tokens):
            logprobs, _ = self.model.score(batch, self.input_builder, is_plain=is_plain)
            parts = logprobs.split([len(step.sample.reply) for step in batch.steps])
            scores |= {step.group: part for step, part in zip(batch.steps, parts, strict=True)}
        return [scores[index] for index in range(len(probes))]


def _plain_paths(trial: _Trial, reason: str) -> Paths:
    # One pass scores a whole reply, which is right only if no token sees a later one.
    if trial.flaw(0, is_plain=True):
        raise refusal(trial.input_builder.family, "its tokens depend on the tokens after them")
    note = f"The learner takes the plain, slower path, as {reason}."
    return Paths(is_plain=True, tree_tokens=0, notes=[note])


def _packed_paths(trial: _Trial) -> Paths:
    limits = trial.input_builder.limits
    # A tree's mask replaces the model's sliding window, so the tree must fit inside that.
    tree_tokens = limits.window
    if trial.model.leaks_between_branches:
        flaw = "this model has recurrent or convolutional layers"
    elif not trial.branches_within(tree_tokens):
        flaw = f"this model attends to only {limits.window} tokens"
    else:
        flaw = trial.flaw(tree_tokens)
    if flaw:
        note = f"Packing with branches is switched off, as {flaw}."
        return Paths(tree_tokens=0, notes=[f"{note} Steps that extend each other still merge."])
    if limits.window == limits.context:
        return Paths()
    note = (
        f"Packing with branches is switched off past this model's window of {tree_tokens} tokens."
    )
    return Paths(tree_tokens=tree_tokens, notes=[note])
