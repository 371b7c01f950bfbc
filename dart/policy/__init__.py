"""Model servers that speak vLLM's protocol: sampling from them, and giving them new weights."""

from dart.policy._messages import ChatMessage, ImagePart, TextPart, WireCall
from dart.policy._policy import Policy
from dart.policy._protocol import ContextFull, encode_image
from dart.policy._replica import Weights
from dart.policy._session import SamplingOptions, Session
from dart.policy._sharing import SharedGpus
from dart.policy._tools import arguments_of, instructed, with_calls
from dart.policy._vllm import find_vllm, lora_flags

__all__ = [
    "ChatMessage",
    "ContextFull",
    "ImagePart",
    "Policy",
    "SamplingOptions",
    "Session",
    "SharedGpus",
    "TextPart",
    "Weights",
    "WireCall",
    "arguments_of",
    "encode_image",
    "find_vllm",
    "instructed",
    "lora_flags",
    "with_calls",
]
