"""The model with its adapters, and a cache of the prompts it has read."""

import platform
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from transformers import DynamicCache

from dart._torch import cache_keyword, shared_length

Layers = list[tuple[Tensor, Tensor]]
"""Keys and values for each layer, shaped (batch, heads, tokens, width)."""

_CACHE_BYTES = 192 * 2**20


@dataclass(eq=False)
class Prefill:
    adapter: str | None
    tokens: list[int]
    layers: Layers
    logits: Tensor
    """For the token after the prompt."""

    def size(self) -> int:
        return self.logits.nbytes + sum(keys.nbytes + values.nbytes for keys, values in self.layers)


class ServedModel:
    def __init__(self, model: Any) -> None:
        self._model = model
        _use_onednn(model)
        self._cache_keyword = cache_keyword(model)
        self._peft: Any = None
        self._active: str | None = None
        self._prefills: list[Prefill] = []
        self.device: torch.device = model.device
        self.prefilled_tokens = 0

    def add_adapter(self, adapter: str, folder: str) -> None:
        if self._peft is None:
            self._peft = PeftModel.from_pretrained(self._model, folder, adapter_name=adapter)
        else:
            self._peft.load_adapter(folder, adapter_name=adapter)
        self._activate(adapter)

    def remove_adapter(self, adapter: str) -> None:
        assert self._peft is not None
        self._prefills = [one for one in self._prefills if one.adapter != adapter]
        if others := [name for name in self._peft.peft_config if name != adapter]:
            self._activate(others[-1])
            self._peft.delete_adapter(adapter)
        else:
            self._model, self._peft, self._active = self._peft.unload(), None, None

    def forward(
        self, adapter: str | None, tokens: Tensor, layers: Layers, **inputs: Tensor
    ) -> tuple[Tensor, Layers]:
        """The logits after each row's last token, and the extended keys and values."""
        if adapter != self._active:
            self._activate(adapter)
        cache: Any = DynamicCache()
        for index, (keys, values) in enumerate(layers):
            cache.update(keys, values, index)
        arguments = {self._cache_keyword: cache, "use_cache": True, "logits_to_keep": 1, **inputs}
        with torch.no_grad():
            logits = self._model(input_ids=tokens, **arguments).logits
        return logits[:, -1].float(), [(layer.keys, layer.values) for layer in cache.layers]

    def prefill(self, adapter: str | None, tokens: list[int]) -> Prefill:
        """Read a prompt, but not the part that starts a prompt read before."""
        shared, nearest = 0, None
        for known in self._prefills:
            if known.adapter == adapter:
                if known.tokens == tokens:
                    self._prefills.remove(known)
                    self._prefills.append(known)
                    return known
                if (length := shared_length(known.tokens, tokens[:-1])) > shared:
                    shared, nearest = length, known
        past = [(k[:, :, :shared], v[:, :, :shared]) for k, v in nearest.layers] if nearest else []
        rest = torch.tensor([tokens[shared:]], device=self.device)
        logits, layers = self.forward(adapter, rest, past)
        self.prefilled_tokens += len(tokens) - shared
        self._prefills.append(Prefill(adapter, tokens, layers, logits))
        while len(self._prefills) > 1 and sum(map(Prefill.size, self._prefills)) > _CACHE_BYTES:
            del self._prefills[0]
        return self._prefills[-1]

    def _activate(self, adapter: str | None) -> None:
        assert self._peft is not None
        if adapter is None:
            self._peft.base_model.disable_adapter_layers()
        else:
            self._peft.base_model.enable_adapter_layers()
            self._peft.set_adapter(adapter, inference_mode=True)
        self._active = adapter


def _use_onednn(model: Any) -> None:
    """torch multiplies float32 with MKL, which is slow on few rows and on AMD processors."""
    linear = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    if linear is None or model.device.type != "cpu" or platform.machine() != "x86_64":
        return

    def forward(layer: torch.nn.Linear, inputs: Tensor) -> Any:
        return linear(inputs, layer.weight, layer.bias, "none", [], "")

    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(forward, layer)  # type: ignore[method-assign]
