"""The logprobs of a micro-batch's replies, in little memory and perhaps sharded."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import checkpoint

from dart.learn.trainer._branches import Branch, follow_branches
from dart.learn.trainer._masters import dithered
from dart.learn.trainer._packing import MicroBatch
from dart.models import ModelFamily
from dart.models._inputs import InputBuilder
from dart.models._kernels import check_kernels

_LOGIT_ROWS = 256
_LENGTH_MULTIPLES = {"cuda": 256}
"""cuDNN's attention makes a new plan for each length, so a GPU gets few different ones."""


class LogprobModel(torch.nn.Module):
    """The language model alone. The vision tower stays whole, as processes use it unequally."""

    def __init__(
        self,
        family: ModelFamily,
        model: Any,
        device: torch.device,
        dtype: torch.dtype | None = None,
    ) -> None:
        """`dtype` is for computing, if that is not the model's own."""
        super().__init__()
        self.decoder, self.head = family.language_model(model)
        self.entropy_has_gradient = False
        self._device = device
        self.dtype: torch.dtype = dtype or model.dtype
        self._narrows = self.dtype != model.dtype
        # In a partial, so that the whole model does not become a part of this one.
        self._whole_model = partial(model, use_cache=False)
        self._skips_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._recurrent = family.recurrent_modules(self.decoder)
        self.notes = check_kernels(self._recurrent, device, self.dtype)
        """Lines for the user, about kernels that are missing or switched off."""
        follow_branches(self._recurrent)

    @property
    def layers(self) -> torch.nn.ModuleList:
        """The decoder's blocks, which are its largest list of modules."""
        lists = [one for one in self.decoder.modules() if isinstance(one, torch.nn.ModuleList)]
        return max(lists, key=lambda one: sum(weight.numel() for weight in one.parameters()))

    @property
    def leaks_between_branches(self) -> bool:
        """Whether a convolution runs along the tokens, outside the family's recurrent modules.

        In 16 bits, a comparison could take a small leak for rounding.
        """
        known = {part for module in self._recurrent for part in module.modules()}
        return any(isinstance(one, torch.nn.Conv1d) for one in set(self.layers.modules()) - known)

    def place(self, shards: int, rng: torch.Generator | None = None) -> None:
        """Move to the device layer by layer, so that no memory holds all of a sharded model.

        With `rng`, the trained weights are dithered, as those must be that are served in bfloat16.
        """
        mesh = init_device_mesh(self._device.type, (shards,)) if shards > 1 else None
        precision = MixedPrecisionPolicy(self.dtype, torch.float32, cast_forward_inputs=False)
        outside_layers = set(self.parameters()) - set(self.layers.parameters())
        for part in (*self.layers, self):
            for parameter in part.parameters():
                if part is not self or parameter in outside_layers:
                    parameter.data = self._placed(parameter, rng)
            if mesh:
                fully_shard(part, mesh=mesh, mp_policy=precision)
        if not mesh:
            self.to(self._device)

    def frozen(self, weight: Tensor) -> Tensor:
        """A weight that is not trained, on the device and in the precision of computing."""
        return weight.detach().to(self._device, self.dtype if self._narrows else weight.dtype)

    def score(
        self, batch: MicroBatch, input_builder: InputBuilder, *, is_plain: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Each reply token's logprob, and the entropy there. Both are shaped (reply tokens,).

        With `is_plain`, they come from the model's own forward pass, which takes no branches.
        """
        replies = [token for step in batch.steps for token in step.sample.reply]
        ids = partial(torch.tensor, dtype=torch.long, device=self._device)
        # A filler has no reply, and must still pass through the head.
        predictors = ids(batch.predictors or [0])
        if is_plain:
            compute = self._plain_pass(batch, input_builder, predictors, ids(replies or [0]))
        else:
            compute = self._fast_pass(batch, input_builder, predictors, ids(replies or [0]))
        logprobs, entropy = self._run(compute)
        return logprobs[: len(replies)], entropy[: len(replies)]

    def has_plain_head(self, batch: MicroBatch, input_builder: InputBuilder) -> bool:
        """Whether the logits are the head of the decoder's output, with no soft cap or scale.

        Both sides come from one pass, so they are equal to the last bit in any precision.
        """
        inputs = input_builder.plain_inputs(batch.keys, batch.pictures, self._device, self.dtype)
        outputs: list[Any] = []

        def compare() -> bool:
            with self.decoder.register_forward_hook(lambda *call: outputs.append(call[-1])):
                logits = self._whole_model(**inputs).logits
            hidden = getattr(outputs[0], "last_hidden_state", None) if outputs else None
            return hidden is not None and torch.equal(self.head(hidden).float(), logits.float())

        return bool(self._run(compare))

    def recover(self) -> None:
        """Make FSDP forget a pass that an exception may have cut short."""
        if isinstance(self, FSDPModule):
            self.reset_iter_state()

    def forward(self, compute: Callable[[], Any]) -> Any:
        """FSDP gathers the weights outside the layers for as long as this call lasts."""
        return compute()

    def _placed(self, parameter: torch.nn.Parameter, rng: torch.Generator | None) -> Tensor:
        """The parameter's values on the device, in the precision that they are kept in."""
        if not parameter.requires_grad:
            return self.frozen(parameter)
        values = parameter.detach().to(self._device)
        return dithered(values, rng) if rng else values.float()  # bfloat16 would round updates away

    def _run(self, compute: Callable[[], Any]) -> Any:
        # FSDP casts the weights by itself.
        casts = self.dtype == torch.bfloat16 and not isinstance(self, FSDPModule)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=casts):
            result = self(compute)
        if isinstance(self, FSDPModule) and not torch.is_grad_enabled():
            self.reshard()  # the root otherwise stays gathered, for a backward pass
        return result

    def _plain_pass(
        self, batch: MicroBatch, input_builder: InputBuilder, predictors: Tensor, replies: Tensor
    ) -> Callable[[], tuple[Tensor, Tensor]]:
        assert not batch.has_branches
        inputs = input_builder.plain_inputs(batch.keys, batch.pictures, self._device, self.dtype)

        def compute() -> tuple[Tensor, Tensor]:
            if self._skips_logits:
                logits = self._whole_model(**inputs, logits_to_keep=predictors).logits[0]
            else:
                logits = self._whole_model(**inputs).logits[0, predictors]
            return self._from_logits(logits, replies)

        return compute

    def _fast_pass(
        self, batch: MicroBatch, input_builder: InputBuilder, predictors: Tensor, replies: Tensor
    ) -> Callable[[], tuple[Tensor, Tensor]]:
        batch = self._padded(batch, input_builder.limits.rope)
        keys = torch.tensor([batch.keys], device=self._device)
        image_rows = input_builder.image_rows(batch.keys, batch.pictures)
        inputs: dict[str, Tensor | list[Branch] | None] = {
            "position_ids": batch.positions()[..., None, :].to(self._device),
            "attention_mask": batch.attention_mask(self.dtype, self._device),
        }
        if self._recurrent and batch.has_branches:
            inputs["branches"] = batch.branches(self._device)

        def compute() -> tuple[Tensor, Tensor]:
            table = self.decoder.get_input_embeddings()
            embedded, deep_inputs = input_builder.embed(table, keys, image_rows)
            if torch.is_grad_enabled():
                embedded.requires_grad_()  # so that the first layer is compiled like the others
            output = self.decoder(inputs_embeds=embedded, use_cache=False, **inputs, **deep_inputs)
            return self._in_chunks(output.last_hidden_state[0, predictors], replies)

        return compute

    def _in_chunks(self, hidden: Tensor, replies: Tensor) -> tuple[Tensor, Tensor]:
        """`hidden` is shaped (reply tokens, hidden size)."""
        if len(replies) <= _LOGIT_ROWS:
            return self._logprobs_of(hidden, replies)
        # Only one chunk's logits exist at a time, also in the backward pass.
        chunks = zip(hidden.split(_LOGIT_ROWS), replies.split(_LOGIT_ROWS), strict=True)
        results = [checkpoint(self._logprobs_of, *chunk, use_reentrant=False) for chunk in chunks]
        logprobs, entropy = zip(*results, strict=True)
        return torch.cat(logprobs), torch.cat(entropy)

    def _logprobs_of(self, hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self._from_logits(self.head(hidden), tokens)

    def _from_logits(self, logits: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logprobs = logits.float().log_softmax(-1)  # (tokens, vocabulary)
        spread = logprobs if self.entropy_has_gradient else logprobs.detach()
        entropy = -(spread.exp() * spread).sum(-1)
        return logprobs[torch.arange(len(tokens), device=tokens.device), tokens], entropy

    def _padded(self, batch: MicroBatch, longest: int) -> MicroBatch:
        missing = -len(batch.keys) % _LENGTH_MULTIPLES.get(self._device.type, 1)
        room = longest - batch.depths[-1] - 1
        count = min(missing, room)
        return batch.padded(count) if count > 0 else batch
