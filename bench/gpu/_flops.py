"""The arithmetic that an update needs, counted from the model's sizes.

Only what cannot be avoided counts: a step that lies inside a later one is free, a screenshot is
encoded once, and nothing that is computed again in the backward pass counts a second time.
"""

from collections.abc import Sequence

from bench.gpu._shapes import IMAGE, Shape
from dart.records import Sample

_MATRIX_PASSES = 2
"""Under LoRA a matrix is frozen, and needs no gradient. The adapter's own products are left out."""
_WINDOW_PATCHES = 64
_PATCHES_PER_TOKEN = 4


def needed_flops(shape: Shape, samples: Sequence[Sample]) -> float:
    """For the forward and backward passes over `samples`, which are in their episodes' order."""
    text = shape.text
    width = text["hidden_size"]
    key_width = width * text["num_key_value_heads"] // text["num_attention_heads"]
    layer_weights = width * (2 * width + 2 * key_width + 3 * text["intermediate_size"])

    total = 0.0
    for tokens in _sequence_lengths(samples):
        matrices = _MATRIX_PASSES * 2 * layer_weights * tokens
        causal_attention = 3 * 2 * width * tokens**2
        total += text["num_hidden_layers"] * (matrices + causal_attention)
    reply_tokens = sum(len(sample.reply) for sample in samples)
    total += _MATRIX_PASSES * 2 * width * text["vocab_size"] * reply_tokens
    images = {image for sample in samples for image in sample.images}
    image_tokens = samples[0].prompt.count(IMAGE) // len(samples[0].images)
    return total + len(images) * _tower_flops(shape, image_tokens * _PATCHES_PER_TOKEN)


def _sequence_lengths(samples: Sequence[Sample]) -> list[int]:
    """The lengths of the steps that the next step does not contain."""
    sequences = [[*sample.prompt, *sample.reply[:-1]] for sample in samples]
    followers = [*sequences[1:], []]
    return [
        len(sequence)
        for sequence, follower in zip(sequences, followers, strict=True)
        if follower[: len(sequence)] != sequence
    ]


def _tower_flops(shape: Shape, patches: int) -> float:
    vision = shape.vision
    width = vision["hidden_size"]
    block_weights = width * (4 * width + 3 * vision["intermediate_size"])
    full_blocks = len(vision["fullatt_block_indexes"])
    keys_seen = full_blocks * patches + (vision["depth"] - full_blocks) * _WINDOW_PATCHES
    return patches * (2 * vision["depth"] * block_weights + 4 * width * keys_seen)
