"""The vLLM that the opt-in tests run, and their marks."""

import os

import pytest

PROGRAM = os.environ.get("DART_TEST_VLLM")
MARKS = [
    pytest.mark.vllm,
    pytest.mark.anyio,
    pytest.mark.skipif(not PROGRAM, reason="DART_TEST_VLLM does not name a vllm command"),
]
