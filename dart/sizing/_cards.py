"""The datasheet figures of common GPUs."""

import re
from dataclasses import dataclass

from dart.sizing._memory import GIB


@dataclass(frozen=True)
class Card:
    """One kind of GPU."""

    pattern: str
    """Matches the name that its driver gives it."""
    tflops: float
    """Dense bfloat16, with float32 sums."""
    terabytes_per_second: float
    gib: float

    @property
    def memory(self) -> float:
        """Its memory in bytes."""
        return self.gib * GIB


CARDS = {
    "h200": Card("H200", 989, 4.8, 140),
    "h100": Card("H100 (80GB HBM3|SXM)", 989, 3.35, 79.6),
    "a100": Card("A100.*80GB", 312, 2.0, 80),
    "l40s": Card("L40S", 362, 0.864, 45),
    "a6000": Card("RTX A6000", 155, 0.768, 48),
    "rtx4090": Card("RTX 4090", 165, 1.008, 24),
    "rtx3090": Card("RTX 3090", 71, 0.936, 24),
}


def card_named(driver_name: str) -> str | None:
    """The key in `CARDS` for a name such as "NVIDIA H100 80GB HBM3"."""
    return next((key for key, one in CARDS.items() if re.search(one.pattern, driver_name)), None)
