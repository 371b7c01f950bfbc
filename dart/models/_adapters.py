"""Finding a PEFT adapter and its base, and merging the two."""

from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from dart.config import ConfigError
from dart.config._models import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    base_of,
    fetch_adapter,
    is_adapter,
    read_adapter,
    refuse_run_folder,
)
from dart.models._agreement import reason_of

_MAX_ADAPTERS = 8
_MEASURED_LAYERS = 16
_NOTABLE_ROUNDING = 0.01


def unstack(name: str) -> tuple[str, list[Path]]:
    """The whole model under `name`, and the adapters that lie on it, lowest first."""
    refuse_run_folder(Path(name))
    adapters: list[Path] = []
    while folder := _adapter_folder(name):
        if len(adapters) == _MAX_ADAPTERS:
            raise ConfigError(f"{folder / ADAPTER_CONFIG}: its bases lead to no model. Correct it.")
        if not (folder / ADAPTER_WEIGHTS).is_file():
            raise ConfigError(
                f"{folder}: has no {ADAPTER_WEIGHTS}, and dart loads no pickles. "
                "Save the adapter as safetensors."
            )
        adapters.insert(0, folder)
        name = base_of(folder)
        revision = read_adapter(folder).revision
        if revision and not Path(name).is_dir():
            name = huggingface_hub.snapshot_download(name, revision=revision)
    return name, adapters


def merge_adapter(model: Any, folder: Path) -> tuple[Any, list[str]]:
    """Give `model` with the adapter added into its weights, and lines for the user."""
    from peft import PeftModel  # slow to load

    try:
        if has_tokenizer(folder):
            _fit_embeddings(model, len(transformers.AutoTokenizer.from_pretrained(folder)))
        adapted = PeftModel.from_pretrained(
            model, str(folder), torch_device="cpu", strict_adapter_check="error"
        )
        if adapted.active_peft_config.is_prompt_learning:
            raise ValueError("it is a learned prompt, which no weights can hold")
        notes = _describe_rounding(adapted, model.dtype)
        was_tied = _untie_head(model)
        merged = adapted.merge_and_unload()
    except Exception as error:
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise
        raise ConfigError(
            f"{folder}: cannot be merged into {base_of(folder)} ({reason_of(error)}). "
            f"Check its files, and that {ADAPTER_CONFIG} names the model it was trained on."
        ) from None
    if was_tied:
        _tie_head_if_equal(merged)
    return merged, notes


def has_tokenizer(folder: Path) -> bool:
    """Whether an adapter brings a tokenizer of its own."""
    return (folder / "tokenizer_config.json").is_file()


def _adapter_folder(name: str) -> Path | None:
    return Path(name) if is_adapter(Path(name)) else fetch_adapter(name)


def _fit_embeddings(model: Any, tokens: int) -> None:
    """An adapter that added tokens holds their embeddings."""
    if tokens > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(tokens, mean_resizing=False)


def _untie_head(model: Any) -> bool:
    """An adapter on the head alone would otherwise be merged into the embeddings too."""
    configs = (model.config, model.config.get_text_config())
    if not any(getattr(config, "tie_word_embeddings", False) for config in configs):
        return False
    for module in model.get_output_embeddings().modules():
        if isinstance(module, torch.nn.Linear):
            module.weight = torch.nn.Parameter(module.weight.detach().clone())
    return True


def _tie_head_if_equal(model: Any) -> None:
    head = model.get_output_embeddings()
    embeddings = model.get_input_embeddings()
    is_tied = torch.equal(head.weight, embeddings.weight)
    if is_tied:
        head.weight = embeddings.weight
    for config in (model.config, model.config.get_text_config()):
        config.tie_word_embeddings = is_tied


@torch.no_grad()
def _describe_rounding(adapted: Any, dtype: torch.dtype) -> list[str]:
    """A small update is of the size of a 16-bit weight's last digit."""
    from peft.tuners.lora import Linear

    layers = [module for module in adapted.modules() if isinstance(module, Linear)]
    error = change = 0.0
    for layer in layers[:: len(layers) // _MEASURED_LAYERS + 1]:
        delta = layer.get_delta_weight("default").float()
        exact = layer.weight.float() + delta
        error += float((exact.to(dtype).float() - exact).square().sum())
        change += float(delta.square().sum())
    share = (error / change) ** 0.5 if change else 0
    if share < _NOTABLE_ROUNDING:
        return []
    name = str(dtype).removeprefix("torch.")
    return [f"Rounding the merged weights to {name} errs by {share:.0%} of the adapter's change."]
