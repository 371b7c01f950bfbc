"""A fast path proves itself against plain transformers before it is used."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dart.actors import describe, headline

_LONGEST_REASON = 200
_FLOAT32_TOLERANCE = 1e-3
_HALF_TOLERANCE = 0.1
"""In 16 bits, two orders of the same arithmetic drift apart by a few percent over many layers."""

Computation = Callable[[], Sequence[Tensor]]


def objection_to(name: str, *, fast: Computation, plain: Computation, dtype: torch.dtype) -> str:
    """The line that switches `fast` off, or nothing if it gives the tensors that `plain` gives."""
    expected = plain()
    try:
        errors = [_relative_error(*pair) for pair in zip(fast(), expected, strict=True)]
    except torch.OutOfMemoryError:
        raise
    except Exception as exception:  # noqa: BLE001 - the plain path still works
        return f"{name} is switched off, as it failed with {reason_of(exception)}."
    error = float(torch.stack(errors).max())  # unlike Python's max, this keeps a NaN
    if error <= tolerance_for(dtype):
        print(f"{name} is on, and differs from plain transformers by {error:.1e}")
        return ""
    return f"{name} is switched off, as it differs from plain transformers by {error:.1e}."


def tolerance_for(dtype: torch.dtype) -> float:
    """The largest relative error that rounding explains."""
    return _FLOAT32_TOLERANCE if dtype == torch.float32 else _HALF_TOLERANCE


def reason_of(exception: Exception) -> str:
    """The exception's type and the first sentence of its message."""
    words = " ".join(headline(describe(exception)).split())
    return words.partition(". ")[0][:_LONGEST_REASON].rstrip(".")


def _relative_error(found: Tensor, expected: Tensor) -> Tensor:
    expected = expected.float()
    size = expected.norm().clamp(min=torch.finfo(torch.float32).tiny)
    error: Tensor = (found.float() - expected).norm() / size
    return error
