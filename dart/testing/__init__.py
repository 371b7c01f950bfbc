"""Fakes and tiny models, to test a config, an environment or an agent without a GPU or a VM.

Importing this needs neither torch nor pytest. docs/library.md says how to use it.

Each `write_tiny_*` function writes a real architecture with random weights, which are the same on
every call. They need the `train` extra.
"""

import importlib
from typing import TYPE_CHECKING

from dart.testing._emulator import EmulatorServer
from dart.testing._guest import FakeGuest
from dart.testing._vllm import MODEL, FakeVllm, by_seed, completion, error

if TYPE_CHECKING:
    from dart.testing._learner import FakeLearner
    from dart.testing._tiny_models import write_tiny_llama, write_tiny_qwen, write_tiny_smolvlm
    from dart.testing._tiny_qwens import (
        write_tiny_qwen2_vl,
        write_tiny_qwen3_5,
        write_tiny_qwen3_vl,
    )

__all__ = [
    "MODEL",
    "EmulatorServer",
    "FakeGuest",
    "FakeLearner",
    "FakeVllm",
    "by_seed",
    "completion",
    "error",
    "write_tiny_llama",
    "write_tiny_qwen",
    "write_tiny_qwen2_vl",
    "write_tiny_qwen3_5",
    "write_tiny_qwen3_vl",
    "write_tiny_smolvlm",
]

# These load on first use. The models need torch, and the learner loads most of dart.
_LAZY_MODULES = {
    "FakeLearner": "_learner",
    "write_tiny_llama": "_tiny_models",
    "write_tiny_qwen": "_tiny_models",
    "write_tiny_qwen2_vl": "_tiny_qwens",
    "write_tiny_qwen3_5": "_tiny_qwens",
    "write_tiny_qwen3_vl": "_tiny_qwens",
    "write_tiny_smolvlm": "_tiny_models",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'dart.testing' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dart.testing.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
