"""A Qwen3-VL that is small enough to train from nothing on a CPU."""

from pathlib import Path

from dart import testing
from dart.agents._clicker import QUESTIONS
from dart.grounding._points import coordinate_tokens

_TEXT = {
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 16,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "mrope_section": [4, 2, 2],
        "mrope_interleaved": True,
    },
    "initializer_range": 0.05,
}
_PATCHES = {"patch_size": 8, "temporal_patch_size": 1}
_VISION = {
    "depth": 1,
    "hidden_size": 64,
    "intermediate_size": 128,
    "deepstack_visual_indexes": [],
    **_PATCHES,
}
_PIXELS = 3400
"""A screenshot shrinks to 48 by 64 of them, which make 12 tokens."""
_WHITE = 1.0
_POSITION_GAIN = 10
"""As initialised, a patch's position is too faint beside its pixels to be learned quickly."""


def write_model(folder: Path) -> None:
    """Write the model, whose weights are random and the same on every call."""
    write_clicker(folder, coordinate_tokens(), pixels=_PIXELS, background=_WHITE)


def write_clicker(folder: Path, answers: list[str], *, pixels: int, background: float) -> None:
    """Write a model with a token for each of `answers`, which shrinks images to `pixels`."""
    from safetensors.torch import load_file, save_file  # the coordinator imports this module too

    processor = {
        "size": {"shortest_edge": 256, "longest_edge": pixels},
        # The background becomes zero, so that an empty patch holds nothing but its position.
        "image_mean": [background] * 3,
        "image_std": [0.25] * 3,
        **_PATCHES,
    }
    words = ["user\n", "assistant\n", QUESTIONS["point"], *answers]
    testing.write_tiny_qwen3_vl(
        folder, words=words, text=_TEXT, vision=_VISION, processor=processor
    )
    file = folder / "model.safetensors"
    weights = load_file(file)
    weights["model.visual.pos_embed.weight"] *= _POSITION_GAIN
    save_file(weights, file, metadata={"format": "pt"})
