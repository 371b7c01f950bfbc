"""What the embedded server and the learner must do alike."""

import inspect
import os
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from dart.actors import Fault


def load_model(name: str, device: str) -> Any:
    transformers.logging.disable_progress_bar()
    if "OMP_NUM_THREADS" not in os.environ:
        # Sampling and training run side by side, and threads that share a core spin.
        torch.set_num_threads(max(1, _cores() // 2))
    chosen = pick_device(device)
    half = chosen.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    try:
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.bfloat16 if half else torch.float32, use_safetensors=True
        )
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise Fault(
            f"cannot load {name} as a text model: {reason}\n"
            "Check policy.model. It takes a Hugging Face name or a folder, with safetensors.",
            retryable=False,
        ) from None
    print(f"loaded {name} on {chosen} as {model.dtype}")
    return model.to(chosen).eval()


def pick_device(wanted: str) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(wanted, wanted)
    if name not in present:
        raise Fault(
            f"torch sees no device {wanted}. Use auto or one of {', '.join(present)}.",
            retryable=False,
        )
    return torch.device(name)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens both start with."""
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def cache_keyword(model: Any) -> str:
    """transformers is renaming this argument of `forward`, and ignores unknown ones."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
