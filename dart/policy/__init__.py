"""Model servers that speak vLLM's protocol: sampling from them, and giving them new weights."""

from dart.policy._policy import Policy, Session
from dart.policy._protocol import ContextFull, Sample, encode_image
from dart.policy._replica import Weights
from dart.policy._vllm import find_vllm, lora_flags

__all__ = [
    "ContextFull",
    "Policy",
    "Sample",
    "Session",
    "Weights",
    "encode_image",
    "find_vllm",
    "lora_flags",
]
