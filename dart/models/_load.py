"""Finding a model's family, and loading the model in the right precision."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from dart.actors import Fault
from dart.models._family import ModelFamily
from dart.models._onednn import use_onednn
from dart.models._plugin import users_family
from dart.models.families import family_of


def find_family(
    name: str,
    image_settings: Mapping[str, Any],
    reference: str = "",
    config_file: str | None = None,
) -> ModelFamily:
    """The family of the model `name`: the class that `reference` names, or else dart's own."""
    if reference:
        return users_family(name, image_settings, reference, config_file)
    with _explaining_failure_to_load(name):
        model_type = transformers.AutoConfig.from_pretrained(name).model_type
        return family_of(model_type)(name, image_settings)


def load_model(family: ModelFamily, name: str, device: torch.device, dtype: str = "auto") -> Any:
    """The model is left on the CPU, since it may have to be sharded before it fits `device`."""
    transformers.logging.disable_progress_bar()
    if "OMP_NUM_THREADS" not in os.environ:
        # Sampling and training run side by side, and threads that share a core spin.
        torch.set_num_threads(max(1, _cores() // 2))
    if dtype == "auto":
        half = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = "bfloat16" if half else "float32"
    with _explaining_failure_to_load(name):
        model = family.load(name, getattr(torch, dtype))
    if device.type == "cpu" and dtype == "float32":
        use_onednn(model)
    print(f"loaded {name} for {device} as {dtype}")
    # Dropout would give another distribution than the one sampled.
    return model.eval().requires_grad_(False)


def pick_device(wanted: str) -> torch.device:
    """The device that a setting such as `train.device` means on this machine."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(wanted, wanted)
    if name not in present:
        raise Fault(
            f"torch sees no device {wanted}. Use auto or one of {', '.join(present)}.",
            retryable=False,
        )
    return torch.device(name)


@contextmanager
def _explaining_failure_to_load(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise Fault(
            f"cannot load {name}: {reason}\nCheck policy.model. It takes a Hugging Face name or a "
            "folder, with safetensors, of a text model, Qwen2.5-VL or SmolVLM. "
            "Another architecture needs policy.family.",
            retryable=False,
        ) from None


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
