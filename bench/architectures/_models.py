"""A tiny random model of each architecture, by the name that the table gives it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import transformers

from dart import testing
from dart.testing._tiny_models import QWEN_PROCESSOR, byte_tokenizer, write_weights

_SIZES = {
    "hidden_size": 64,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 2048,
    "initializer_range": 0.1,
}
_WINDOW = {"sliding_window": 48, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 16}
_DELTA_NET = {
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "layer_types": ["linear_attention", "full_attention"],
}
_LLAMA4 = {"attention_chunk_size": 48, "intermediate_size_mlp": 48, "num_local_experts": 2}
_LONG_ROPE = {
    "original_max_position_embeddings": 160,
    "rope_parameters": {
        "rope_type": "longrope",
        "short_factor": [1.0] * 8,
        "long_factor": [4.0] * 8,
    },
}
_TOWER = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}


def _sizes(tokenizer, **changes):
    """A change to None leaves that size out."""
    tokens = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    sizes = _SIZES | tokens | {"vocab_size": len(tokenizer)} | changes
    return {name: one for name, one in sizes.items() if one is not None} | {"bos_token_id": None}


def _text(kind, **changes):
    def write(folder):
        tokenizer = byte_tokenizer([], image="")
        config = transformers.AutoConfig.for_model(kind, **_sizes(tokenizer, **changes))
        write_weights(transformers.AutoModelForCausalLM.from_config, config, folder, seed=0)
        tokenizer.save_pretrained(folder)

    return write


def _write_vision_model(folder, kind, **settings):
    def make(config):
        model = transformers.AutoModelForImageTextToText.from_config(config)
        for name, weight in model.named_parameters():
            if "projection_weight" in name:  # Gemma 3 starts it at zero, which hides the image
                weight.data.normal_(std=0.1)
        return model

    write_weights(make, transformers.AutoConfig.for_model(kind, **settings), folder, seed=0)


def _llava(folder):
    tokenizer = byte_tokenizer(["<image>"], image="<image>")
    _write_vision_model(
        folder,
        "llava",
        text_config=_sizes(tokenizer, model_type="llama"),
        vision_config=_TOWER | {"model_type": "clip_vision_model"},
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        initializer_range=0.3,
    )
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=tokenizer.chat_template,
    ).save_pretrained(folder)


def _gemma3(folder):
    marks = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    bytes_only = byte_tokenizer(list(marks.values()), image=marks["boi_token"])
    bytes_only.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, extra_special_tokens=marks)
    _write_vision_model(
        folder,
        "gemma3",
        text_config=_sizes(tokenizer, **_WINDOW),
        vision_config=_TOWER,
        mm_tokens_per_image=4,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(one) for name, one in marks.items()},
    )
    images = transformers.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    processor = transformers.Gemma3Processor(images, tokenizer, tokenizer.chat_template, 4)
    processor.save_pretrained(folder)


def _glm4v(folder):
    marks = ["<|begin_of_image|>", "<|image|>", "<|end_of_image|>"]
    videos = ["<|begin_of_video|>", "<|video|>", "<|end_of_video|>"]
    tokenizer = byte_tokenizer(marks + videos, image="".join(marks))
    ids = tokenizer.convert_tokens_to_ids(marks + videos)
    names = [f"{a}{b}_token_id" for a in ("image", "video") for b in ("_start", "", "_end")]
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 100.0}
    tower = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    _write_vision_model(
        folder,
        "glm4v",
        text_config=_sizes(tokenizer, rope_parameters=rope),
        vision_config=tower | {"out_hidden_size": 64, "initializer_range": 0.1},
        **dict(zip(names, ids, strict=True)),
    )
    tokenizer.save_pretrained(folder)
    size = {"shortest_edge": QWEN_PROCESSOR["min_pixels"], "longest_edge": 10**6}
    transformers.Glm4vImageProcessorPil(size=size).save_pretrained(folder)


def _t5(folder):
    config = transformers.T5Config(d_model=16, d_ff=16, num_layers=1, vocab_size=300)
    write_weights(transformers.T5ForConditionalGeneration, config, folder, seed=0)


FAMILIES: dict[str, Callable[[Path], object]] = {
    "Qwen2-VL": testing.write_tiny_qwen2_vl,
    "Qwen2.5-VL": testing.write_tiny_qwen,
    "Qwen3-VL": testing.write_tiny_qwen3_vl,
    "Qwen3-VL MoE": partial(testing.write_tiny_qwen3_vl, moe=True),
    "Qwen3.5": testing.write_tiny_qwen3_5,
    "Qwen3.5 MoE": partial(testing.write_tiny_qwen3_5, moe=True),
    "Qwen3.5 text": partial(testing.write_tiny_qwen3_5, text_only=True),
    "Qwen3.5 MoE text": partial(testing.write_tiny_qwen3_5, moe=True, text_only=True),
    "SmolVLM": testing.write_tiny_smolvlm,
}
MODELS = FAMILIES | {
    "GLM-4V": _glm4v,
    "LLaVA": _llava,
    "Gemma 3": _gemma3,
    "Llama": _text("llama"),
    "Qwen3": _text("qwen3"),
    "Qwen3 MoE": _text("qwen3_moe", **_EXPERTS),
    "DeepSeek-V3": _text(
        "deepseek_v3",
        **_EXPERTS,
        head_dim=None,
        num_key_value_heads=4,
        n_routed_experts=4,
        n_group=1,
        topk_group=1,
        first_k_dense_replace=1,
        q_lora_rank=16,
        kv_lora_rank=16,
        qk_rope_head_dim=8,
        qk_nope_head_dim=8,
        v_head_dim=16,
    ),
    "GPT-2": _text("gpt2"),
    "Mistral": _text("mistral", sliding_window=48),
    "gpt-oss": _text("gpt_oss", **_WINDOW, num_local_experts=4, num_experts_per_tok=2),
    "Llama 4 text": _text("llama4_text", **_LLAMA4),
    "Phi-3 with LongRoPE": _text("phi3", **_LONG_ROPE),
    "Gemma 2": _text("gemma2", **_WINDOW, final_logit_softcapping=3.0, attn_logit_softcapping=1.0),
    "Gemma 3 text": _text("gemma3_text", **_WINDOW),
    "Gemma 4 text": _text(
        "gemma4_text",
        **_WINDOW,
        global_head_dim=16,
        vocab_size_per_layer_input=300,
        hidden_size_per_layer_input=8,
    ),
    "Granite": _text("granite", logits_scaling=4.0, embedding_multiplier=3.0),
    "Cohere 2": _text("cohere2", **_WINDOW, head_dim=None),
    "Qwen3-Next": _text("qwen3_next", **_DELTA_NET, **_EXPERTS, shared_expert_intermediate_size=24),
    "OLMo Hybrid": _text("olmo_hybrid", **_DELTA_NET),
    "LFM2": _text("lfm2", layer_types=["conv", "full_attention"]),
    "Falcon-H1": _text("falcon_h1", **_MAMBA, mamba_d_ssm=128),
    "Jamba": _text("jamba", attn_layer_period=2, attn_layer_offset=1, num_experts=2),
    "Mamba": _text("mamba", intermediate_size=None, state_size=4),
    "Mamba 2": _text("mamba2", num_heads=8, n_groups=1, state_size=8, chunk_size=16),
    "BERT": _text("bert"),
    "T5": _t5,
}
