"""Bytes on one card and on disk. `python -m bench.gpu --dry-run` sets them beside its counts."""

from dart.config import TrainConfig
from dart.sizing._size import ModelSize

GIB = 2**30

_RESERVE = 2 * GIB
"""For CUDA's context, NCCL's buffers and fragmentation, which no count includes."""
_TRAINED_BYTES = 16
"""A trained weight, its gradient and Adam's two moments, all in float32."""
_WORKING_STATES = 13
"""The backward pass of one layer holds about this many tensors like its hidden states."""
_RECURRENT_WORKING_STATES = 32
_SLICE_BYTES = 0.5 * GIB
"""For one slice of an MLP, or of the logits."""
_SERVER_WORK = 2.5 * GIB


def learner_bytes(size: ModelSize, train: TrainConfig, tokens: int, *, is_sharded: bool) -> float:
    """The most that the learner holds on one card, with a micro-batch of `tokens`."""
    parts = train.processes if is_sharded else 1
    width = 4 if train.dtype == "float32" else 2
    frozen = width * size.language_weights / parts
    gathered = 0.0
    if parts > 1:  # the embeddings and the head, the layer in use, and the next one twice
        gathered = width * (size.outer_weights + 3 * size.layer_weights / size.layers)
    tower = width * size.tower_weights
    if train.weights == "lora":
        adapter = _TRAINED_BYTES * train.lora_rank * size.adapter_width / parts
        weights = frozen + gathered + adapter + tower
    else:
        weights = _TRAINED_BYTES * size.language_weights / parts + 2 * gathered + tower
        if train.kl:
            weights += frozen + gathered
        if train.vision == "full":
            weights += (4 + _TRAINED_BYTES / parts) * size.tower_weights
    return weights + _SLICE_BYTES + tokens * width * size.hidden * _states(size, train)


def peak_bytes(size: ModelSize, train: TrainConfig, longest: int, card_bytes: float) -> float:
    """Likewise for steps of up to `longest` tokens, sharded or not as on cards of this size."""
    tokens = max(min(longest, train.max_length), train.micro_batch_tokens)
    return learner_bytes(size, train, tokens, is_sharded=shards(size, train, card_bytes))


def shards(size: ModelSize | None, train: TrainConfig, card_bytes: float) -> bool:
    """Whether the learner shards the model over cards of this size, as `train.shard` says."""
    if train.shard != "auto":
        return train.shard
    if size is None or train.weights == "full":
        return True
    tokens = max(train.max_length, train.micro_batch_tokens)
    return not fits(learner_bytes(size, train, tokens, is_sharded=False), card_bytes)


def fits(needed_bytes: float, card_bytes: float) -> bool:
    """Whether a card has that much room, beside what CUDA itself takes."""
    return needed_bytes + _RESERVE <= card_bytes


def server_bytes(size: ModelSize, tokens: int, cards: int) -> float:
    """The least that vLLM needs on each of a server's cards, to answer one prompt of `tokens`."""
    weights = size.language_weights + size.tower_weights
    return 2 * (weights + tokens * size.cache_width) / cards + _SERVER_WORK


def checkpoint_bytes(size: ModelSize, train: TrainConfig) -> float:
    """One checkpoint: the weights for the servers, and float32 ones with Adam's moments."""
    if train.weights == "lora":
        return (4 + 12) * train.lora_rank * size.adapter_width
    trained = size.language_weights + (size.tower_weights if train.vision == "full" else 0)
    return 2 * (size.language_weights + size.tower_weights) + 12 * trained


def _states(size: ModelSize, train: TrainConfig) -> int:
    """How many tensors like a layer's hidden states exist at once."""
    working = _RECURRENT_WORKING_STATES if size.is_recurrent else _WORKING_STATES
    if train.gradient_checkpointing is False:
        return size.layers * 2 * working
    return working if train.gradient_checkpointing == "offload" else working + size.layers
