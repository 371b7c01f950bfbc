"""The logprobs of a micro-batch's replies, in little memory and perhaps sharded."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import checkpoint

from dart.actors import Fault
from dart.learn.trainer._packing import MicroBatch
from dart.models import ModelFamily
from dart.models._inputs import InputBuilder

_LOGIT_ROWS = 256
_LENGTH_MULTIPLES = {"cuda": 256}
"""cuDNN's attention makes a new plan for each length, so a GPU gets few different ones."""


class LogprobModel(torch.nn.Module):
    """The language model alone. The vision tower stays whole, as processes use it unequally."""

    def __init__(self, family: ModelFamily, model: Any, device: torch.device) -> None:
        super().__init__()
        self.decoder, self.head = family.language_model(model)
        self.entropy_has_gradient = False
        self._device = device
        self._dtype = model.dtype
        self._require_plain_head(model)

    def place(self, world_size: int) -> None:
        """Move to the device layer by layer, so that it never holds all of a sharded model."""
        mesh = init_device_mesh(self._device.type, (world_size,)) if world_size > 1 else None
        precision = MixedPrecisionPolicy(self._dtype, torch.float32, cast_forward_inputs=False)
        for part in (*self.decoder.layers, self):
            for parameter in part.parameters():
                if parameter.requires_grad and parameter.dtype != torch.float32:
                    parameter.data = parameter.data.float()  # bfloat16 would round updates away
            if mesh:
                fully_shard(part, mesh=mesh, mp_policy=precision)
        if not mesh:
            self.to(self._device)

    def score(self, batch: MicroBatch, input_builder: InputBuilder) -> tuple[Tensor, Tensor]:
        """Each reply token's logprob, and the entropy there. Both are shaped (reply tokens,)."""
        batch = self._padded(batch, input_builder.context)
        replies = [token for step in batch.steps for token in step.sample.reply]
        image_rows = input_builder.image_rows(batch.keys, batch.pictures)
        ids = partial(torch.tensor, dtype=torch.long, device=self._device)
        # FSDP casts the weights by itself.
        casts = self._dtype == torch.bfloat16 and not isinstance(self, FSDPModule)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=casts):
            logprobs, entropy = self(
                keys=ids([batch.keys]),
                image_rows=image_rows,
                positions=batch.positions()[..., None, :].to(self._device),
                mask=batch.attention_mask(self._dtype, self._device),
                # A filler has no reply, and must still pass through the head.
                predictors=ids(batch.predictors or [0]),
                replies=ids(replies or [0]),
            )
        if isinstance(self, FSDPModule) and not torch.is_grad_enabled():
            self.reshard()  # the root otherwise stays gathered, for a backward pass
        return logprobs[: len(replies)], entropy[: len(replies)]

    def forward(
        self,
        keys: Tensor,  # (1, tokens)
        image_rows: Tensor | None,  # (image tokens, hidden size)
        positions: Tensor,  # (1, tokens) or (axes, 1, tokens)
        mask: Tensor | None,  # (1, 1, tokens, tokens)
        predictors: Tensor,  # (reply tokens,)
        replies: Tensor,  # (reply tokens,)
    ) -> tuple[Tensor, Tensor]:
        embedded = InputBuilder.embed(self.decoder.get_input_embeddings(), keys, image_rows)
        if torch.is_grad_enabled():
            embedded.requires_grad_()  # so that the first layer is compiled like the others
        output = self.decoder(
            inputs_embeds=embedded, position_ids=positions, attention_mask=mask, use_cache=False
        )
        hidden = output.last_hidden_state[0, predictors]  # (reply tokens, hidden size)
        if len(replies) <= _LOGIT_ROWS:
            return self._logprobs_of(hidden, replies)
        # Only one chunk's logits exist at a time, also in the backward pass.
        chunks = zip(hidden.split(_LOGIT_ROWS), replies.split(_LOGIT_ROWS), strict=True)
        results = [checkpoint(self._logprobs_of, *chunk, use_reentrant=False) for chunk in chunks]
        logprobs, entropy = zip(*results, strict=True)
        return torch.cat(logprobs), torch.cat(entropy)

    def _logprobs_of(self, hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logprobs = self.head(hidden).float().log_softmax(-1)  # (tokens, vocabulary)
        spread = logprobs if self.entropy_has_gradient else logprobs.detach()
        entropy = -(spread.exp() * spread).sum(-1)
        return logprobs[torch.arange(len(tokens), device=tokens.device), tokens], entropy

    def _padded(self, batch: MicroBatch, context: int) -> MicroBatch:
        missing = -len(batch.keys) % _LENGTH_MULTIPLES.get(self._device.type, 1)
        room = context - batch.depths[-1] - 1
        count = min(missing, room)
        return batch.padded(count) if count > 0 else batch

    def _require_plain_head(self, model: Any) -> None:
        """Refuse a model that does more to its logits than apply the head, such as a soft cap."""
        tokens = torch.tensor([[0, 1]])
        with torch.no_grad():
            expected = model(input_ids=tokens, use_cache=False).logits
            found = self.head(self.decoder(input_ids=tokens, use_cache=False).last_hidden_state)
        if not (hasattr(self.decoder, "layers") and torch.allclose(expected, found, atol=1e-3)):
            raise Fault(
                f"the learner cannot compute the logprobs of a {model.config.model_type} model. "
                "Use one that is built like Llama, Qwen2.5-VL or SmolVLM.",
                retryable=False,
            )
