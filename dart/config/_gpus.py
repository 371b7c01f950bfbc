"""Which GPUs the model servers and the learner use, and whether they must take turns."""

import re

from dart.config._schema import Config, PolicyConfig

_MEMORY_SHARE = re.compile(r"--gpu.memory.utilization[= ](\d*\.?\d+)")
_VLLM_MEMORY_SHARE = 0.92
SHARE_IN_TURNS = 0.85
"""A learner that has left a GPU still has CUDA's context and NCCL's buffers there."""
_LEAVES_ROOM_BELOW = 0.6


def server_memory_share(config: Config) -> float:
    """The share of each of its cards that a vLLM of dart's fills."""
    default = SHARE_IN_TURNS if gpus_in_turns(config) else _VLLM_MEMORY_SHARE
    return _stated_share(config.policy) or default


def leaves_room(policy: PolicyConfig) -> bool:
    """Whether the user has held vLLM to so little memory that a learner works beside it."""
    return (_stated_share(policy) or _VLLM_MEMORY_SHARE) < _LEAVES_ROOM_BELOW


def learner_gpus(config: Config) -> tuple[int, ...]:
    """The GPUs that the config names for the learner. On the CPU, `train.gpus` names none."""
    return config.train.gpus if config.train and config.train.device != "cpu" else ()


def gpus_in_turns(config: Config) -> set[int]:
    """The GPUs on which vLLM sleeps while the learner works."""
    if leaves_room(config.policy):
        return set()
    return set(learner_gpus(config)) & set(config.policy.gpus)


def _stated_share(policy: PolicyConfig) -> float | None:
    stated = _MEMORY_SHARE.findall(" ".join(policy.vllm_args))
    return float(stated[-1]) if stated else None
