"""Where a GPU's time goes, and how fast it can be."""

import re
import time
from collections import Counter
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile

_KINDS = {
    "attention": "flash|fmha|sdpa|attention",
    "matrix products": "gemm|nvjet|cutlass|cublas|xmma",
    "copies": "memcpy|memset",
    "other kernels": "",
}


def time_shares(work: Callable[[], float]) -> dict[str, dict[str, float]]:
    """Shares of the seconds that `work` reports: by kind of kernel, and for the largest."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        seconds = work()
    kinds = Counter[str]()
    kernels = Counter[str]()
    for event in profiler.key_averages():
        share = event.self_device_time_total / 1e6 / seconds
        kind = next(kind for kind, words in _KINDS.items() if re.search(words, event.key, re.I))
        kinds[kind] += share
        kernels[event.key[:100]] += share
    kinds["idle"] = 1 - kinds.total()
    return {
        "time_shares": dict(kinds.most_common()),
        "largest_kernels": dict(kernels.most_common(20)),
    }


def matmul_tflops(seconds: float = 2) -> float:
    """The rate that large bfloat16 products sustain, which the card's power limit holds down."""
    size = 8192
    matrix = torch.randn(size, size, dtype=torch.bfloat16, device="cuda")
    other = torch.randn_like(matrix)
    torch.mm(matrix, other)
    torch.cuda.synchronize()
    products = 0
    started = time.monotonic()
    while time.monotonic() - started < seconds:
        for _ in range(50):
            torch.mm(matrix, other)
        torch.cuda.synchronize()
        products += 50
    return products * 2 * size**3 / (time.monotonic() - started) / 1e12
