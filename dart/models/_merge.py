"""Writing a model, with its adapters merged in, as a folder that transformers and vLLM load."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils.hub import cached_file

from dart.models._adapters import has_tokenizer, unstack
from dart.models._family import ModelFamily, VisionFamily
from dart.models._load import load_merged

_TRAINING = "dart.json"
_VIDEO_SETTINGS = "video_preprocessor_config.json"


def record_base_dtype(adapter: Path, dtype: torch.dtype) -> None:
    """Note the precision of the model under an adapter in training, for its merge."""
    name = str(dtype).removeprefix("torch.")
    (adapter / _TRAINING).write_text(json.dumps({"base_dtype": name}))


def base_dtype(family: ModelFamily, name: str) -> torch.dtype:
    """The precision that dart trained the adapter `name` in, or else that of the base's files."""
    record = Path(name) / _TRAINING
    if record.is_file():
        dtype: torch.dtype = getattr(torch, json.loads(record.read_bytes())["base_dtype"])
        return dtype
    return family.config.dtype or family.config.get_text_config().dtype or torch.float32


def write_merged(family: ModelFamily, name: str, dtype: torch.dtype, folder: Path) -> list[str]:
    """Write the weights, the tokenizer and the processor. Gives lines for the user."""
    model, notes = load_merged(family, name, dtype)
    _, adapters = unstack(name)
    for adapter in adapters:
        if (adapter / "generation_config.json").is_file():
            model.generation_config = transformers.GenerationConfig.from_pretrained(adapter)
    family.save(model, model.state_dict(), folder)
    tokenizer = _tokenizer(family, adapters)
    if isinstance(family, VisionFamily):
        _save_processor(family, folder)
    tokenizer.save_pretrained(folder)
    return notes


def _tokenizer(family: ModelFamily, adapters: Sequence[Path]) -> Any:
    """An adapter's own comes first, since its training may have added tokens or a template."""
    source = next(map(str, filter(has_tokenizer, reversed(adapters))), family.name)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(source)
    has_own_template = source != family.name and tokenizer.chat_template
    if isinstance(family, VisionFamily) and not has_own_template:
        # The processor's template is the one that takes images.
        settings, _ = transformers.ProcessorMixin.get_processor_dict(family.name)
        tokenizer.chat_template = settings.get("chat_template") or tokenizer.chat_template
    return tokenizer


def _save_processor(family: VisionFamily, folder: Path) -> None:
    family.processor.save_pretrained(str(folder))
    # A family may load only the part for images, and vLLM loads the whole processor.
    video = cached_file(family.name, _VIDEO_SETTINGS, _raise_exceptions_for_missing_entries=False)
    if video:
        shutil.copyfile(video, folder / _VIDEO_SETTINGS)
