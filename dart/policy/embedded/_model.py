"""The model with its adapters, and a cache of the prompts it has read."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from peft import LoraConfig, PeftModel
from torch import Tensor

from dart.models._features import Picture
from dart.models._inputs import InputBuilder, ModelInputs, shared_length
from dart.models._load import load_model
from dart.policy.embedded._cache import Layers, cache_of, first_tokens, is_recurrent, size_of

_CACHE_BYTES = 192 * 2**20
_CACHE_KEYWORDS = ("cache", "cache_params")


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
        return self.logits.nbytes + size_of(self.layers)


class ServedModel:
    """A model with any number of adapters, of which one at most is active."""

    def __init__(self, model: Any, input_builder: InputBuilder) -> None:
        self._model = model
        self._input_builder = input_builder
        # transformers is renaming this argument, and ignores unknown ones.
        keywords = inspect.signature(model.forward).parameters
        self._cache_keyword = next(
            filter(keywords.__contains__, _CACHE_KEYWORDS), "past_key_values"
        )
        self._peft: Any = None
        self._active: str | None = None
        self._prefills: list[Prefill] = []
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.dtype
        self.limits = input_builder.limits
        self.image_token = input_builder.image_token
        self.batches = True
        """Whether replies are generated together, and prompts share their prefixes."""
        self.caches = True
        """Whether a reply keeps any cache between its tokens."""
        self.prefilled_tokens = 0

    def reset(self) -> None:
        """Forget every prompt and image, and the counts of them."""
        self._prefills.clear()
        self.prefilled_tokens = 0
        if self._input_builder.features:
            self._input_builder.features.reset()

    def add_adapter(self, adapter: str, folder: str) -> None:
        """Load the adapter in `folder` under the name `adapter`."""
        if self._peft is None:
            self._peft = PeftModel.from_pretrained(self._model, folder, adapter_name=adapter)
        else:
            self._add_empty_adapter(adapter, folder)
            self._peft.load_adapter(folder, adapter_name=adapter, strict_adapter_check="error")
        self._activate(adapter)

    def _add_empty_adapter(self, adapter: str, folder: str) -> None:
        """Add the adapter's layers exactly as its config names them.

        In a mixture that it knows by `model_type`, PEFT takes a `gate_proj`, `up_proj` or
        `down_proj` that already has an adapter for the routed experts', and leaves it out.
        """
        lora = LoraConfig.from_pretrained(folder, inference_mode=True)
        config = self._model.config
        model_type = config.model_type
        config.model_type = ""
        try:
            self._peft.add_adapter(adapter, lora)
        finally:
            config.model_type = model_type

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
        cache = cache_of(layers, self._model.config)
        arguments = {self._cache_keyword: cache, "use_cache": True, "logits_to_keep": 1, **inputs}
        if image_rows is None:
            output = self._call(adapter, input_ids=keys, **arguments)
            return output.logits[:, -1].float(), cache.layers
        table = self._model.get_input_embeddings()
        embedded, deep_inputs = self._input_builder.embed(table, keys, image_rows)
        # The whole model has no keywords for deep features, so its decoder gets them directly.
        decoder, _ = self._input_builder.family.language_model(self._model)
        with decoder.register_forward_pre_hook(
            lambda _, args, keywords: (args, keywords | deep_inputs), with_kwargs=True
        ):
            output = self._call(adapter, inputs_embeds=embedded, **arguments)
        return output.logits[:, -1].float(), cache.layers

    def plain_forward(
        self,
        adapter: str | None,
        keys: Sequence[int],
        pictures: Mapping[int, Picture],
        *,
        last: int = 1,
        use_cache: bool = False,
        cache: Any = None,
    ) -> tuple[Tensor, Any]:
        """The model's own forward pass over one sequence, which follows its own `cache`.

        Gives the logits after the `last` tokens, shaped (last, vocabulary), and the new cache.
        """
        inputs = self._input_builder.plain_inputs(keys, pictures, self.device, self.dtype)
        if cache is not None:
            inputs[self._cache_keyword] = cache
        output = self._call(adapter, **inputs, use_cache=use_cache, logits_to_keep=last)
        return output.logits[0, -last:].float(), output.get(self._cache_keyword)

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
            if length < len(known.keys) and is_recurrent(known.layers):
                continue
            if length > shared:
                shared = length
                nearest = known
        past = first_tokens(nearest.layers, shared) if nearest else []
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

    def _call(self, adapter: str | None, **inputs: Any) -> Any:
        if adapter != self._active:
            self._activate(adapter)
        with torch.no_grad():
            return self._model(**inputs)

    def _activate(self, adapter: str | None) -> None:
        assert self._peft is not None
        if adapter is None:
            self._peft.base_model.disable_adapter_layers()
        else:
            self._peft.base_model.enable_adapter_layers()
            self._peft.set_adapter(adapter, inference_mode=True)
        self._active = adapter
