"""Finding a model's family, and loading the model in the right precision."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from dart._support.environment import usable_cores
from dart.actors import Fault
from dart.config._models import ADAPTER_CONFIG
from dart.models._adapters import merge_adapter, unstack
from dart.models._agreement import reason_of
from dart.models._family import ModelFamily
from dart.models._onednn import use_onednn
from dart.models._plugin import users_family
from dart.models.families import family_of
from dart.models.families._any_vision import AnyVision


def find_family(
    name: str,
    image_settings: Mapping[str, Any],
    reference: str = "",
    config_file: str | None = None,
) -> ModelFamily:
    """The family of the model `name`: the class that `reference` names, or else dart's own.

    For an adapter it is its base's family, whose `name` is then the base's too.
    """
    name, adapters = unstack(name)
    if reference:
        return users_family(name, image_settings, reference, config_file)
    with _explaining_failure_to_load(name, adapters):
        config = transformers.AutoConfig.from_pretrained(name)
        if config.is_encoder_decoder:
            raise ValueError(f"{config.model_type} has an encoder and a decoder")
        family_class = family_of(config)
        if family_class is AnyVision and type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return _vision_or_text(name, image_settings)
        return family_class(name, image_settings)


def compute_dtype(device: torch.device, wanted: str) -> torch.dtype:
    """The precision that a setting such as `train.dtype` means on this device."""
    if wanted == "auto":
        half = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if half else torch.float32
    return torch.bfloat16 if wanted == "bfloat16" else torch.float32


def load_model(
    family: ModelFamily,
    name: str,
    device: torch.device,
    dtype: str = "auto",
    *,
    may_stay_wide: bool = False,
) -> Any:
    """The model is left on the CPU, since it may have to be sharded before it fits `device`.

    An adapter is merged into its base. With `may_stay_wide`, weights that are stored in float32
    stay so, and the caller narrows them. They are then only mapped from their files, and processes
    share that memory, where each would hold a narrowed copy.
    """
    if "OMP_NUM_THREADS" not in os.environ:
        # Sampling and training run side by side, and threads that share a core spin.
        torch.set_num_threads(max(1, usable_cores() // 2))
    wanted = compute_dtype(device, dtype)
    stays_wide = may_stay_wide and _is_stored_wide(family, name)
    model, notes = load_merged(family, name, torch.float32 if stays_wide else wanted)
    family.notes = [*family.notes, *notes]
    if device.type == "cpu" and wanted == torch.float32:
        use_onednn(model)
    print(f"loaded {name} for {device} as {str(wanted).removeprefix('torch.')}")
    # Dropout would give another distribution than the one sampled.
    return model.eval().requires_grad_(False)


def load_merged(family: ModelFamily, name: str, dtype: torch.dtype) -> tuple[Any, list[str]]:
    """The model `name` on the CPU, with any adapters merged in, and lines for the user."""
    transformers.logging.disable_progress_bar()
    base, adapters = unstack(name)
    with _explaining_failure_to_load(base, adapters):
        model = family.load(base, dtype)
    notes = []
    for adapter in adapters:
        model, found = merge_adapter(model, adapter)
        notes += found
    return model, notes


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


def _is_stored_wide(family: ModelFamily, name: str) -> bool:
    """Whether the model is stored in float32, and all of it may be narrowed alike."""
    if name != family.name or getattr(family.config, "dtype", None) != torch.float32:
        return False
    mapping = getattr(family.auto_class, "_model_mapping", {})
    model_class = mapping.get(type(family.config), None)
    return bool(model_class) and not getattr(model_class, "_keep_in_fp32_modules_strict", None)


@contextmanager
def _explaining_failure_to_load(name: str, adapters: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except (Fault, MemoryError):
        raise
    except Exception as error:
        if "allocate memory" in str(error):
            raise
        place = f"the base in {adapters[0] / ADAPTER_CONFIG}" if adapters else "policy.model"
        raise Fault(
            f"cannot load {name}: {reason_of(error)}.\nCheck {place}. It takes a Hugging Face "
            "name or a folder, with safetensors, of a causal text or image-text model.",
            retryable=False,
        ) from None


def _vision_or_text(name: str, image_settings: Mapping[str, Any]) -> ModelFamily:
    """A model that also loads as a text model needs no processor until it is shown an image."""
    try:
        return AnyVision(name, image_settings)
    except (ImportError, OSError, ValueError) as error:
        family = ModelFamily(name, image_settings)
        family.notes = [f"{name} takes only text, as its processor failed with {reason_of(error)}."]
        return family
