"""Tiny Qwen2-VL, Qwen3-VL and Qwen3.5 models, whose tokens are bytes.

Each function takes `text`, `vision` and `processor`, whose entries replace those of the language
model's config, the tower's config and the image processor's. So `text={"hidden_size": 64}` changes
a size, and `processor={"image_std": [1, 1, 1]}` the normalisation.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from dart.models.families._qwen3_vl import as_published
from dart.testing import _qwen_templates
from dart.testing._tiny_models import QWEN_PROCESSOR, byte_tokenizer, text_sizes, write_weights

Settings = Mapping[str, Any] | None

_MARKS = {
    "vision_start_token_id": "<|vision_start|>",
    "image_token_id": "<|image_pad|>",
    "vision_end_token_id": "<|vision_end|>",
    "video_token_id": "<|video_pad|>",
}
_TAGS = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
]
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_ROPE = {"rope_type": "default", "rope_theta": 100.0}
_QWEN3_TOWER: dict[str, Any] = {
    "depth": 3,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_heads": 2,
    "num_position_embeddings": 64,
    "initializer_range": 0.05,
}
_QWEN3_PROCESSOR = {
    "image_processor_type": "Qwen2VLImageProcessor",
    "processor_class": "Qwen3VLProcessor",
    "patch_size": 16,
    "merge_size": 2,
    "temporal_patch_size": 2,
    "size": {"shortest_edge": 4096, "longest_edge": 16777216},
    "image_mean": [0.5, 0.5, 0.5],
    "image_std": [0.5, 0.5, 0.5],
}


def write_tiny_qwen2_vl(
    folder: Path, *, text: Settings = None, vision: Settings = None, processor: Settings = None
) -> Path:
    """Write a Qwen2-VL into `folder`, and give the folder.

    The dicts `text`, `vision` and `processor` change its sizes and its image normalisation.
    """
    tokenizer = _tokenizer(_qwen_templates.QWEN3_VL)
    sizes: dict[str, Any] = text_sizes(tokenizer) | {
        "rope_parameters": _ROPE | {"mrope_section": [8, 12, 12]}
    }
    sizes |= text or {}
    tower: dict[str, Any] = {"depth": 2, "embed_dim": 64, "num_heads": 2, "mlp_ratio": 1}
    tower |= {"hidden_size": sizes["hidden_size"], "initializer_range": 0.05, **(vision or {})}
    _write_model(folder, "qwen2_vl", tokenizer, sizes, tower)
    settings = QWEN_PROCESSOR | {"processor_class": "Qwen2VLProcessor", **(processor or {})}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def write_tiny_qwen3_vl(
    folder: Path,
    *,
    moe: bool = False,
    words: Sequence[str] = (),
    text: Settings = None,
    vision: Settings = None,
    processor: Settings = None,
) -> Path:
    """Write a Qwen3-VL with two levels of DeepStack features into `folder`, and give the folder.

    Its template writes tool calls as JSON, and has no thinking. `moe` gives it experts. Each of
    `words` becomes a single token. The other arguments are as for `write_tiny_qwen2_vl`.
    """
    tokenizer = _tokenizer(_qwen_templates.QWEN3_VL)
    tokenizer.add_tokens(list(words))
    rope = _ROPE | {"mrope_section": [12, 10, 10], "mrope_interleaved": True}
    sizes: dict[str, Any] = text_sizes(tokenizer) | {
        "num_hidden_layers": 3,
        "head_dim": 64,
        "rope_parameters": rope,
    }
    sizes |= _EXPERTS | {"norm_topk_prob": True} if moe else {}  # vLLM reads that
    sizes |= text or {}
    tower = _qwen3_tower(sizes) | {"deepstack_visual_indexes": [0, 1], **(vision or {})}
    _write_model(folder, "qwen3_vl_moe" if moe else "qwen3_vl", tokenizer, sizes, tower)
    _write_qwen3_processor(folder, processor)
    file = Path(folder, "model.safetensors")
    published = {name: as_published(name, tensor) for name, tensor in load_file(file).items()}
    save_file(published, file, metadata={"format": "pt"})
    return folder


def write_tiny_qwen3_5(
    folder: Path,
    *,
    moe: bool = False,
    text_only: bool = False,
    text: Settings = None,
    vision: Settings = None,
    processor: Settings = None,
) -> Path:
    """Write a Qwen3.5 into `folder`, and give the folder.

    Two recurrent layers come before one of attention. Its template writes tool calls as XML, and
    thinks unless `enable_thinking` is false. `moe` gives it experts, and `text_only` leaves out the
    vision tower. The other arguments are as for `write_tiny_qwen2_vl`.
    """
    if text_only and (vision or processor):
        raise ValueError("a model with text_only takes neither vision nor processor")
    tokenizer = _tokenizer(_qwen_templates.QWEN3_5)
    rope = {"mrope_section": [3, 3, 2], "mrope_interleaved": True, "partial_rotary_factor": 0.25}
    sizes: dict[str, Any] = text_sizes(tokenizer) | {
        "num_hidden_layers": 3,
        "full_attention_interval": 3,
        "head_dim": 64,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "rope_parameters": _ROPE | rope,
    }
    sizes |= _EXPERTS | {"shared_expert_intermediate_size": 32} if moe else {}
    sizes |= text or {}
    kind = "qwen3_5_moe" if moe else "qwen3_5"
    if text_only:
        config = transformers.AutoConfig.for_model(f"{kind}_text", **sizes)
        write_weights(transformers.AutoModelForCausalLM.from_config, config, folder, seed=0)
        tokenizer.save_pretrained(folder)
    else:
        tower = _qwen3_tower(sizes) | dict(vision or {})
        _write_model(folder, kind, tokenizer, sizes, tower)
        _write_qwen3_processor(folder, processor)
    _adjust_qwen3_5_weights(Path(folder, "model.safetensors"), sizes["hidden_size"])
    return folder


def _tokenizer(template: str) -> Any:
    tokenizer = byte_tokenizer(list(_MARKS.values()), image="")
    tokenizer.add_tokens(_TAGS)  # they are not special, so a reply's text keeps them
    tokenizer.chat_template = template
    return tokenizer


def _qwen3_tower(text: Mapping[str, Any]) -> dict[str, Any]:
    return _QWEN3_TOWER | {"out_hidden_size": text["hidden_size"]}


def _write_model(
    folder: Path, kind: str, tokenizer: Any, text: dict[str, Any], tower: Mapping[str, Any]
) -> None:
    marks = {name: tokenizer.convert_tokens_to_ids(mark) for name, mark in _MARKS.items()}
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=tower, **marks)
    write_weights(transformers.AutoModelForImageTextToText.from_config, config, folder, seed=0)
    tokenizer.save_pretrained(folder)


def _write_qwen3_processor(folder: Path, changes: Settings) -> None:
    images = _QWEN3_PROCESSOR | dict(changes or {})
    Path(folder, "preprocessor_config.json").write_text(json.dumps(images))
    videos = {name: value for name, value in images.items() if name != "image_processor_type"}
    videos["video_processor_type"] = "Qwen3VLVideoProcessor"
    Path(folder, "video_preprocessor_config.json").write_text(json.dumps(videos))


def _adjust_qwen3_5_weights(file: Path, hidden_size: int) -> None:
    weights = load_file(file)
    for name, weight in weights.items():
        if name.endswith(".A_log"):
            # As initialised, the state fades within a token or two, which would hide its mistakes.
            weights[name] = torch.linspace(-5, -1, len(weight))
    # Real checkpoints hold layers for multi-token prediction, which transformers does not load.
    weights["mtp.norm.weight"] = torch.zeros(hidden_size)
    save_file(weights, file, metadata={"format": "pt"})
