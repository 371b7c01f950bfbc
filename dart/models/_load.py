"""A transformers model, in the right precision."""

import os
from typing import Any

import torch
import transformers

from dart.actors import Fault
from dart.models._onednn import use_onednn
from dart.models._vision import FAMILIES


def load_model(name: str, device: torch.device, dtype: str = "auto") -> Any:
    """It is left on the CPU, since it may have to be sharded before it fits `device`."""
    transformers.logging.disable_progress_bar()
    if "OMP_NUM_THREADS" not in os.environ:
        # Sampling and training run side by side, and threads that share a core spin.
        torch.set_num_threads(max(1, _cores() // 2))
    if dtype == "auto":
        half = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = "bfloat16" if half else "float32"
    try:
        sees = transformers.AutoConfig.from_pretrained(name).model_type in FAMILIES
        kind = "AutoModelForImageTextToText" if sees else "AutoModelForCausalLM"
        model = getattr(transformers, kind).from_pretrained(
            name, dtype=getattr(torch, dtype), use_safetensors=True
        )
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise Fault(
            f"cannot load {name}: {reason}\nCheck policy.model. It takes a Hugging Face name or a "
            "folder, with safetensors, of a text model, Qwen2.5-VL or SmolVLM.",
            retryable=False,
        ) from None
    if device.type == "cpu" and dtype == "float32":
        use_onednn(model)
    print(f"loaded {name} for {device} as {dtype}")
    # Dropout would give another distribution than the one sampled.
    return model.eval().requires_grad_(False)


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


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
