"""The logprobs of a pack's replies, in little memory and perhaps sharded."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import checkpoint

from dart.actors import Fault
from dart.learn.trainer._packing import MicroBatch
from dart.models import InputBuilder

_LOGIT_ROWS = 256


class LogprobModel(torch.nn.Module):
    """The language model alone. The vision tower stays whole, as processes use it unequally."""

    def __init__(self, model: Any, device: torch.device) -> None:
        super().__init__()
        self.decoder: Any = model.get_decoder()
        self.head: Any = model.get_output_embeddings()
        self._device, self._dtype = device, model.dtype
        self._require_plain_head(model)

    def keep_few_activations(self) -> None:
        # transformers' own switch works only in training mode, which turns dropout on.
        for layer in self.decoder.layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def place(self, processes: int) -> None:
        """Layer by layer, so that no device ever holds the whole of a sharded model."""
        mesh = init_device_mesh(self._device.type, (processes,)) if processes > 1 else None
        precision = MixedPrecisionPolicy(self._dtype, torch.float32, cast_forward_inputs=False)
        for part in (*self.decoder.layers, self):
            for parameter in part.parameters():
                if parameter.requires_grad and parameter.dtype != torch.float32:
                    parameter.data = parameter.data.float()  # bfloat16 would round updates away
            if mesh:
                fully_shard(part, mesh=mesh, mp_policy=precision)
        if not mesh:
            self.to(self._device)

    def score(self, pack: MicroBatch, input_builder: InputBuilder) -> tuple[Tensor, Tensor]:
        """For each reply token, its logprob and the entropy of the choice."""
        ids = partial(torch.tensor, dtype=torch.long, device=self._device)
        replies = [token for row in pack.rows for token in row.sample.reply]
        image_rows = input_builder.image_rows(pack.keys, pack.pictures)
        casts = self._dtype == torch.bfloat16 and not isinstance(self, FSDPModule)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=casts):
            logprobs, entropies = self(
                ids([pack.keys]),
                image_rows,
                pack.positions()[..., None, :].to(self._device),
                pack.attention_mask(self._dtype, self._device),
                ids(pack.predictors or [0]),
                ids(replies or [0]),
            )
        if isinstance(self, FSDPModule) and not torch.is_grad_enabled():
            self.reshard()  # the root otherwise stays gathered, for a backward pass
        return logprobs[: len(replies)], entropies[: len(replies)]

    def forward(
        self,
        keys: Tensor,
        image_rows: Tensor | None,
        positions: Tensor,
        mask: Tensor | None,
        predictors: Tensor,
        replies: Tensor,
    ) -> tuple[Tensor, Tensor]:
        hidden = self.decoder(
            inputs_embeds=InputBuilder.embed(self.decoder.get_input_embeddings(), keys, image_rows),
            position_ids=positions,
            attention_mask=mask,
            use_cache=False,
        ).last_hidden_state[0, predictors]
        if len(replies) <= _LOGIT_ROWS:
            return self._choose(hidden, replies)
        # Only one chunk's logits exist at a time, also in the backward pass.
        chunks = zip(hidden.split(_LOGIT_ROWS), replies.split(_LOGIT_ROWS), strict=True)
        results = [checkpoint(self._choose, *chunk, use_reentrant=False) for chunk in chunks]
        return torch.cat([one[0] for one in results]), torch.cat([one[1] for one in results])

    def _choose(self, hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logprobs = self.head(hidden).float().log_softmax(-1)
        entropies = torch.special.entr(logprobs.detach().exp()).sum(-1)
        return logprobs[torch.arange(len(tokens), device=tokens.device), tokens], entropies

    def _require_plain_head(self, model: Any) -> None:
        tokens = torch.tensor([[0, 1]])
        with torch.no_grad():
            whole = model(input_ids=tokens, use_cache=False).logits
            ours = self.head(self.decoder(input_ids=tokens, use_cache=False).last_hidden_state)
        if not (hasattr(self.decoder, "layers") and torch.allclose(whole, ours, atol=1e-3)):
            raise Fault(
                f"the learner cannot compute the logprobs of a {model.config.model_type} model. "
                "Use one that is built like Llama, Qwen2.5-VL or SmolVLM.",
                retryable=False,
            )
