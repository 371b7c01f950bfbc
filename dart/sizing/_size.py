"""A model's weights and arithmetic, counted from the sizes in its config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from dart.config._models import local_copy
from dart.config._section import Count
from dart.sizing._published import PUBLISHED

_WINDOW_PATCHES = 64

_Matrix = tuple[int, int]
"""The widths of a linear layer's input and output."""


class _Text(msgspec.Struct):
    """What is read of a language model's config. Qwen's and Llama's have these names."""

    vocab_size: Count
    hidden_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    intermediate_size: int = 0
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    tie_word_embeddings: bool = False
    num_experts: int = 0
    num_local_experts: int = 0
    n_routed_experts: int = 0
    n_shared_experts: int = 0
    num_experts_per_tok: int = 0
    moe_intermediate_size: int = 0
    shared_expert_intermediate_size: int = 0
    layer_types: list[str] | None = None
    full_attention_interval: Count = 1
    linear_num_key_heads: int = 0
    linear_num_value_heads: int = 0
    linear_key_head_dim: int = 0
    linear_value_head_dim: int = 0


class _Tower(msgspec.Struct):
    hidden_size: int = 0
    intermediate_size: int = 0
    depth: int = 0
    num_hidden_layers: int = 0
    hidden_act: str = ""
    patch_size: int = 14
    spatial_merge_size: int = 2
    fullatt_block_indexes: list[int] | None = None
    deepstack_visual_indexes: list[int] = []


@dataclass(frozen=True)
class ModelSize:
    """Numbers of weights, and the widths that memory and time follow."""

    layers: int
    hidden: int
    layer_weights: int
    """In all the decoder's layers."""
    active_weights: int
    """Those of `layer_weights` that one token passes through."""
    adapter_width: int
    """A LoRA adapter has this many weights for each unit of its rank."""
    head_weights: int
    outer_weights: int
    """In the embeddings and the head."""
    attention_width: int
    """The width of the queries, added up over the layers that attend."""
    cache_width: int
    """The keys and values that a server keeps for each token."""
    is_recurrent: bool
    tower: _Tower

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "ModelSize | None":
        """From a `config.json`. None if it names its sizes otherwise than Llama's does."""
        try:
            text = msgspec.convert(config.get("text_config") or config, _Text)
            tower = msgspec.convert(config.get("vision_config") or {}, _Tower)
        except msgspec.ValidationError:
            return None
        experts = text.num_experts or text.num_local_experts or text.n_routed_experts
        if text.num_experts_per_tok and not experts:
            return None
        hidden = text.hidden_size
        head = text.head_dim or hidden // text.num_attention_heads
        queries = text.num_attention_heads * head
        keys = (text.num_key_value_heads or text.num_attention_heads) * head
        recurrent = _recurrent_layers(text)
        attending = text.num_hidden_layers - recurrent
        gated_queries = 2 * queries if recurrent else queries
        attention = [(hidden, gated_queries), (hidden, keys), (hidden, keys), (queries, hidden)]
        expert_width = text.moe_intermediate_size or text.intermediate_size
        shared_width = text.shared_expert_intermediate_size + text.n_shared_experts * expert_width
        mlp_width = shared_width if experts else text.intermediate_size
        matrices = attending * attention + recurrent * _recurrent_matrices(text)
        if mlp_width:
            matrices += 3 * text.num_hidden_layers * [(hidden, mlp_width)]
        dense = sum(inputs * outputs for inputs, outputs in matrices)
        one_expert = 3 * text.num_hidden_layers * hidden * expert_width
        head_weights = text.vocab_size * hidden
        return cls(
            layers=text.num_hidden_layers,
            hidden=hidden,
            layer_weights=dense + experts * one_expert,
            active_weights=dense + text.num_experts_per_tok * one_expert,
            adapter_width=sum(map(sum, matrices)),
            head_weights=head_weights,
            outer_weights=head_weights * (1 if text.tie_word_embeddings else 2),
            attention_width=attending * queries,
            cache_width=attending * 2 * keys,
            is_recurrent=recurrent > 0,
            tower=tower,
        )

    @property
    def language_weights(self) -> int:
        """All weights but the vision tower's."""
        return self.layer_weights + self.outer_weights

    @property
    def tower_weights(self) -> int:
        """In the vision tower's blocks and its projectors."""
        merged = self.tower.hidden_size * self.tower.spatial_merge_size**2
        return self._block_weights + self.image_levels * merged * (merged + self.hidden)

    @property
    def image_levels(self) -> int:
        """How many embeddings an image's token has."""
        return 1 + len(self.tower.deepstack_visual_indexes)

    @property
    def token_side(self) -> int:
        """The side, in pixels, of the square that one token of an image covers."""
        return self.tower.patch_size * self.tower.spatial_merge_size

    def forward_flops(self, tokens: float, context: float) -> float:
        """The layers' forward pass over `tokens`, each of which attends to `context` others."""
        return tokens * (2 * self.active_weights + 4 * self.attention_width * context)

    def training_flops(self, tokens: float, context: float, *, is_lora: bool) -> float:
        """Likewise with the backward pass, in which a frozen matrix needs no gradient."""
        frozen = 2 * self.active_weights * tokens if is_lora else 0
        return 3 * self.forward_flops(tokens, context) - frozen

    def tower_flops(self, image_tokens: int) -> float:
        """The vision tower's forward pass over one image."""
        patches = image_tokens * self.tower.spatial_merge_size**2
        whole = self._blocks
        if self.tower.fullatt_block_indexes is not None:
            whole = len(self.tower.fullatt_block_indexes)
        keys_seen = whole * patches + (self._blocks - whole) * _WINDOW_PATCHES
        return patches * (2 * self._block_weights + 4 * self.tower.hidden_size * keys_seen)

    @property
    def _blocks(self) -> int:
        return self.tower.depth or self.tower.num_hidden_layers

    @property
    def _block_weights(self) -> int:
        width = self.tower.hidden_size
        mlp_matrices = 3 if self.tower.hidden_act == "silu" else 2
        return self._blocks * width * (4 * width + mlp_matrices * self.tower.intermediate_size)


def size_of(model: str) -> ModelSize | None:
    """The size of a model's folder or Hugging Face name, if it can be told without a download."""
    folder = local_copy(model)
    if folder and (folder / "config.json").is_file():
        try:
            config = msgspec.json.decode((folder / "config.json").read_bytes(), type=dict)
        except (OSError, ValueError):
            return None  # loading the model says what is wrong
        return ModelSize.of(config)
    return ModelSize.of(PUBLISHED.get(model, {}))


def _recurrent_layers(text: _Text) -> int:
    if text.layer_types:
        return text.layer_types.count("linear_attention")
    return text.num_hidden_layers - text.num_hidden_layers // text.full_attention_interval


def _recurrent_matrices(text: _Text) -> list[_Matrix]:
    """Those of a Gated DeltaNet layer."""
    hidden = text.hidden_size
    keys = text.linear_num_key_heads * text.linear_key_head_dim
    values = text.linear_num_value_heads * text.linear_value_head_dim
    gates = 2 * [(hidden, text.linear_num_value_heads)]
    return [(hidden, 2 * keys + values), (hidden, values), (values, hidden), *gates]
