"""The sizes in the published configs of the presets' models, for a machine that lacks them."""

from typing import Any

QWEN2_5_VL_7B: dict[str, Any] = {
    "text_config": {
        "vocab_size": 152_064,
        "hidden_size": 3584,
        "intermediate_size": 18_944,
        "num_hidden_layers": 28,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
    },
    "vision_config": {
        "depth": 32,
        "hidden_size": 1280,
        "intermediate_size": 3420,
        "hidden_act": "silu",
        "num_heads": 16,
        "patch_size": 14,
        "fullatt_block_indexes": [7, 15, 23, 31],
    },
}
_QWEN3_TOWER = {
    "depth": 27,
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_heads": 16,
    "patch_size": 16,
}
QWEN3_VL_8B: dict[str, Any] = {
    "text_config": {
        "vocab_size": 151_936,
        "hidden_size": 4096,
        "intermediate_size": 12_288,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
    "vision_config": _QWEN3_TOWER | {"deepstack_visual_indexes": [8, 16, 24]},
}
QWEN3_5_9B: dict[str, Any] = {
    "text_config": {
        "vocab_size": 248_320,
        "hidden_size": 4096,
        "intermediate_size": 12_288,
        "num_hidden_layers": 32,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "full_attention_interval": 4,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
    },
    "vision_config": _QWEN3_TOWER,
}

PUBLISHED = {
    "ByteDance-Seed/UI-TARS-1.5-7B": QWEN2_5_VL_7B,
    "Qwen/Qwen2.5-VL-7B-Instruct": QWEN2_5_VL_7B,
    "Qwen/Qwen3-VL-8B-Instruct": QWEN3_VL_8B,
    "Qwen/Qwen3.5-9B": QWEN3_5_9B,
}
