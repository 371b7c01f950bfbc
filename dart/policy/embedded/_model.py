"""The model with its adapters, and a cache of the prompts it has read."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from transformers import DynamicCache

from dart.models._inputs import InputBuilder, ModelInputs, shared_length
from dart.models._load import load_model

Layers = list[tuple[Tensor, Tensor]]
"""Keys and values for each layer, shaped (batch, heads, tokens, width)."""

_CACHE_BYTES = 192 * 2**20


@dataclass(eq=False)
class Prefill:
    """What the model computed for one prompt."""

    adapter: str | None
    keys: list[int]
    layers: Layers
    logits: Tensor
    """For the token after the prompt, shaped (1, vocabulary)."""

    def size(self) -> int:
        """Count the bytes of its tensors."""
        return self.logits.nbytes + sum(keys.nbytes + values.nbytes for keys, values in self.layers)


class ServedModel:
    """A model with any number of adapters, of which one at most is active."""

    def __init__(self, model: Any, input_builder: InputBuilder) -> None:
        self._model = model
        self._input_builder = input_builder
        # transformers is renaming this argument, and ignores unknown ones.
        renamed = "cache" in inspect.signature(model.forward).parameters
        self._cache_keyword = "cache" if renamed else "past_key_values"
        self._peft: Any = None
        self._active: str | None = None
        self._prefills: list[Prefill] = []
        self.device: torch.device = model.device
        self.prefilled_tokens = 0

    def add_adapter(self, adapter: str, folder: str) -> None:
        """Load the adapter in `folder` under the name `adapter`."""
        if self._peft is None:
            self._peft = PeftModel.from_pretrained(self._model, folder, adapter_name=adapter)
        else:
            self._peft.load_adapter(folder, adapter_name=adapter)
        self._activate(adapter)

    def remove_adapter(self, adapter: str) -> None:
        """Unload an adapter, and forget the prompts that were read with it."""
        assert self._peft is not None
        self._prefills = [one for one in self._prefills if one.adapter != adapter]
        others = [name for name in self._peft.peft_config if name != adapter]
        if others:
            self._activate(others[-1])
            self._peft.delete_adapter(adapter)
        else:
            self._model = self._peft.unload()
            self._peft = None
            self._active = None

    def replace_weights(self, name: str) -> None:
        """Take the weights of the model or checkpoint `name`, and clear the caches."""
        replacement = load_model(self._input_builder.family, name, self.device)
        self._model.load_state_dict(replacement.state_dict())
        self._prefills.clear()
        if self._input_builder.features:
            self._input_builder.features.clear()

    def forward(
        self,
        adapter: str | None,
        keys: Tensor,
        layers: Layers,
        image_rows: Tensor | None = None,
        **inputs: Tensor,
    ) -> tuple[Tensor, Layers]:
        """Run the model on `keys`, shaped (batch, tokens), which follow the cached `layers`.

        Gives the logits after each row's last token, shaped (batch, vocabulary), and the
        extended layers.
        """
        if adapter != self._active:
            self._activate(adapter)
        cache: Any = DynamicCache()
        for index, layer in enumerate(layers):
            cache.update(*layer, index)
        arguments = {self._cache_keyword: cache, "use_cache": True, "logits_to_keep": 1, **inputs}
        with torch.no_grad():
            embedded = InputBuilder.embed(self._model.get_input_embeddings(), keys, image_rows)
            logits = self._model(inputs_embeds=embedded, **arguments).logits
        return logits[:, -1].float(), [(layer.keys, layer.values) for layer in cache.layers]

    def prefill(self, adapter: str | None, prompt: ModelInputs) -> Prefill:
        """Read a prompt, but not the part that starts a prompt read before."""
        keys = prompt.keys
        shared = 0
        nearest = None
        for known in self._prefills:
            if known.adapter != adapter:
                continue
            if known.keys == keys:
                self._prefills.remove(known)
                self._prefills.append(known)  # the most recently used is the last to be evicted
                return known
            length = shared_length(known.keys, keys[:-1])  # the last token must run, for logits
            if length > shared:
                shared = length
                nearest = known
        past = [(k[:, :, :shared], v[:, :, :shared]) for k, v in nearest.layers] if nearest else []
        logits, layers = self.forward(
            adapter,
            torch.tensor([keys[shared:]], device=self.device),
            past,
            self._input_builder.image_rows(keys[shared:], prompt.pictures),
            position_ids=prompt.positions[..., None, shared:].to(self.device),
        )
        self.prefilled_tokens += len(keys) - shared
        self._prefills.append(Prefill(adapter, keys, layers, logits))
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
