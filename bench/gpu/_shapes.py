"""Models with published sizes and random weights, so that nothing has to be downloaded."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

# The ids below these are ordinary text.
TURN_START, TURN_END, IMAGE_START, IMAGE_END, IMAGE, VIDEO = range(1000, 1006)
IMAGE_SETTINGS = {"min_pixels": 78_400, "max_pixels": 12_845_056}


@dataclass(frozen=True)
class Shape:
    """The sizes of a Qwen2.5-VL model, and of the screen that it looks at."""

    text: dict[str, Any]
    vision: dict[str, Any]
    screen: tuple[int, int]

    def config(self) -> transformers.Qwen2_5_VLConfig:
        ends = {"bos_token_id": None, "eos_token_id": TURN_END}
        return transformers.Qwen2_5_VLConfig(
            text_config=self.text | ends | {"max_position_embeddings": 128_000},
            vision_config=self.vision | {"out_hidden_size": self.text["hidden_size"]},
            image_token_id=IMAGE,
            video_token_id=VIDEO,
            vision_start_token_id=IMAGE_START,
            vision_end_token_id=IMAGE_END,
        )


def _rope(sections: list[int]) -> dict[str, Any]:
    return {"rope_type": "default", "rope_theta": 1e6, "mrope_section": sections}


SHAPES = {
    "qwen2.5-vl-7b": Shape(
        text={
            "vocab_size": 152_064,
            "hidden_size": 3584,
            "intermediate_size": 18_944,
            "num_hidden_layers": 28,
            "num_attention_heads": 28,
            "num_key_value_heads": 4,
            "rms_norm_eps": 1e-6,
            "rope_parameters": _rope([16, 24, 24]),
        },
        vision={
            "depth": 32,
            "hidden_size": 1280,
            "intermediate_size": 3420,
            "num_heads": 16,
            "fullatt_block_indexes": [7, 15, 23, 31],
        },
        screen=(1920, 1080),
    ),
    "tiny": Shape(
        text={
            "vocab_size": 1024,
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "rope_parameters": _rope([4, 6, 6]),
        },
        vision={
            "depth": 2,
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_heads": 2,
            "fullatt_block_indexes": [1],
        },
        screen=(392, 252),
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

    # The workload is made of token ids, so the tokenizer only has to load.
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0}, "<end>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.chat_template = "{{ messages }}"
    tokenizer.save_pretrained(folder)
    processor = {"image_processor_type": "Qwen2VLImageProcessor", **IMAGE_SETTINGS}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
