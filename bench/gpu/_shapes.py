"""Models with published sizes and random weights, so that nothing has to be downloaded."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from dart._support.images import resized
from dart.sizing import ModelSize
from dart.sizing._published import QWEN2_5_VL_7B, QWEN3_5_9B, QWEN3_VL_8B

# The ids below these are ordinary text.
TURN_START, TURN_END, IMAGE_START, IMAGE_END, IMAGE, VIDEO = range(1000, 1006)
IMAGE_SETTINGS = {"min_pixels": 78_400, "max_pixels": 12_845_056}


@dataclass(frozen=True)
class Shape:
    """The sizes of a Qwen vision model, and of the screen that it looks at."""

    model_type: str
    sizes: dict[str, Any]
    rope: dict[str, Any]
    screen: tuple[int, int] = (1920, 1080)

    @property
    def size(self) -> ModelSize:
        size = ModelSize.of(self.sizes)
        assert size is not None
        return size

    @property
    def image_tokens(self) -> int:
        side = self.size.token_side
        width, height = resized(*self.screen, IMAGE_SETTINGS["max_pixels"], patch=side)
        return width * height // side**2

    def config(self) -> Any:
        text = self.sizes["text_config"] | {
            "bos_token_id": None,
            "eos_token_id": TURN_END,
            "max_position_embeddings": 128_000,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, **self.rope},
        }
        return transformers.AutoConfig.for_model(
            self.model_type,
            text_config=text,
            vision_config=self.sizes["vision_config"] | {"out_hidden_size": text["hidden_size"]},
            image_token_id=IMAGE,
            video_token_id=VIDEO,
            vision_start_token_id=IMAGE_START,
            vision_end_token_id=IMAGE_END,
        )


def _shrunk(sizes: dict[str, Any], text: dict[str, Any], vision: dict[str, Any]) -> dict[str, Any]:
    tower = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2}
    return {
        "text_config": sizes["text_config"] | _TINY_TEXT | text,
        "vision_config": sizes["vision_config"] | tower | vision,
    }


_TINY_TEXT = {
    "vocab_size": 1024,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
}
_SMALL_TEXT = {
    "hidden_size": 448,
    "intermediate_size": 2368,
    "num_hidden_layers": 6,
    "num_attention_heads": 7,
    "head_dim": 64,
}
_TINY_RECURRENCE = {
    "full_attention_interval": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
_ONE_WHOLE_BLOCK = {"fullatt_block_indexes": [1]}
_INTERLEAVED = {"mrope_interleaved": True}
_QUARTER = _INTERLEAVED | {"partial_rotary_factor": 0.25}
_SMALL_SCREEN = (392, 252)

REAL_SHAPES = {
    "qwen2.5-vl-7b": Shape("qwen2_5_vl", QWEN2_5_VL_7B, {"mrope_section": [16, 24, 24]}),
    "qwen3-vl-8b": Shape("qwen3_vl", QWEN3_VL_8B, _INTERLEAVED | {"mrope_section": [24, 20, 20]}),
    "qwen3.5-9b": Shape("qwen3_5", QWEN3_5_9B, _QUARTER | {"mrope_section": [11, 11, 10]}),
}
SHAPES = REAL_SHAPES | {
    "small": Shape(  # an eighth of the 7B's widths
        "qwen2_5_vl",
        _shrunk(QWEN2_5_VL_7B, _SMALL_TEXT, _ONE_WHOLE_BLOCK),
        {"mrope_section": [8, 12, 12]},
        _SMALL_SCREEN,
    ),
    "tiny": Shape(
        "qwen2_5_vl",
        _shrunk(QWEN2_5_VL_7B, {}, _ONE_WHOLE_BLOCK),
        {"mrope_section": [4, 6, 6]},
        _SMALL_SCREEN,
    ),
    "tiny-qwen3-vl": Shape(
        "qwen3_vl",
        _shrunk(QWEN3_VL_8B, {}, {"deepstack_visual_indexes": [0]}),
        _INTERLEAVED | {"mrope_section": [6, 5, 5]},
        _SMALL_SCREEN,
    ),
    "tiny-qwen3.5": Shape(
        "qwen3_5",
        _shrunk(QWEN3_5_9B, _TINY_RECURRENCE, {}),
        _QUARTER | {"mrope_section": [2, 1, 1]},
        _SMALL_SCREEN,
    ),
}


def write_model(shape: Shape, folder: Path, device: torch.device) -> None:
    """Write a folder that loads as a downloaded model does, in bfloat16."""
    torch.manual_seed(0)
    with device:
        model = transformers.AutoModelForImageTextToText.from_config(
            shape.config(), dtype=torch.bfloat16
        )
    model.save_pretrained(folder)
    write_preprocessors(shape, folder)


def write_preprocessors(shape: Shape, folder: Path) -> None:
    """The workload is made of token ids, so the tokenizer only has to load."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0}, "<end>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.chat_template = "{{ messages }}"
    tokenizer.save_pretrained(folder)
    processor = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "patch_size": shape.size.tower.patch_size,
        **IMAGE_SETTINGS,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
