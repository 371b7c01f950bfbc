"""Real architectures with tiny random weights, which are the same on every call."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

_WORDS = ["<unk>", "<end>", "type a", "type b", "type c", "red", "teal", "click", "Task", "Send"]
_VISION_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}IMAGE{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QWEN_PROCESSOR = {
    "image_processor_type": "Qwen2VLImageProcessor",
    "patch_size": 14,
    "merge_size": 2,
    "processor_class": "Qwen2_5_VLProcessor",
    "temporal_patch_size": 2,
    "min_pixels": 3136,
    "max_pixels": 12845056,
    "image_mean": [0.48, 0.46, 0.41],
    "image_std": [0.27, 0.26, 0.28],
    "do_normalize": True,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
}


def write_tiny_llama(folder: Path) -> Path:
    """Write a Llama with a context of 256 tokens into `folder`, and give the folder.

    Its ten tokens include the whole commands "type a", "type b" and "type c", so with
    `policy.max_tokens = 1` it can learn which one to type.
    """
    vocabulary = {word: number for number, word in enumerate(_WORDS)}
    core = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    tokenizer.save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=len(_WORDS),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=256,
        initializer_range=0.15,
        eos_token_id=1,
    )
    # With this seed, it starts out typing "a" about one time in six.
    write_weights(transformers.LlamaForCausalLM, config, folder, seed=5)
    return folder


def write_tiny_qwen(folder: Path) -> Path:
    """Write a Qwen2.5-VL whose tokens are bytes into `folder`, and give the folder."""
    names = ["vision_start", "image_pad", "vision_end", "video_pad", "box_start", "box_end"]
    marks = [f"<|{name}|>" for name in names]
    tokenizer = byte_tokenizer(marks, image="".join(marks[:3]))
    start, image, end, video = tokenizer.convert_tokens_to_ids(marks[:4])
    rope = {"rope_type": "default", "mrope_section": [8, 12, 12], "rope_theta": 100.0}
    config = transformers.Qwen2_5_VLConfig(
        text_config=text_sizes(tokenizer) | {"rope_parameters": rope},
        vision_config={
            "depth": 2,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_heads": 2,
            "out_hidden_size": 128,
            "fullatt_block_indexes": [1],
            "initializer_range": 0.05,
        },
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
    )
    write_weights(transformers.Qwen2_5_VLForConditionalGeneration, config, folder, seed=0)
    tokenizer.save_pretrained(folder)
    Path(folder, "preprocessor_config.json").write_text(json.dumps(QWEN_PROCESSOR))
    return folder


def write_tiny_smolvlm(folder: Path) -> Path:
    """Write a SmolVLM whose tokens are bytes into `folder`, and give the folder."""
    marks = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    tokenizer = byte_tokenizer(marks, image="<image>")
    config = transformers.Idefics3Config(
        text_config=text_sizes(tokenizer) | {"model_type": "llama"},
        vision_config={
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_attention_heads": 2,
            "num_hidden_layers": 1,
            "image_size": 64,
            "patch_size": 16,
        },
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,  # type: ignore[call-arg]
        scale_factor=2,
    )
    write_weights(transformers.Idefics3ForConditionalGeneration, config, folder, seed=0)
    images = transformers.Idefics3ImageProcessorPil(  # it splits a screenshot into tiles
        size={"longest_edge": 128}, max_image_size={"longest_edge": 64}
    )
    processor = transformers.Idefics3Processor(images, tokenizer, 4, tokenizer.chat_template)
    processor.save_pretrained(folder)
    return folder


def write_weights(architecture: Any, config: Any, folder: Path, seed: int) -> None:
    """Write a model with random weights, which `seed` decides."""
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers go on as they were
        torch.default_generator.manual_seed(seed)
        architecture(config).save_pretrained(folder)


def byte_tokenizer(special_tokens: list[str], image: str) -> Any:
    """Give a tokenizer whose chat template writes the text `image` for each image."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: number for number, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", *special_tokens])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    tokenizer.chat_template = _VISION_TEMPLATE.replace("IMAGE", image)
    return tokenizer


def text_sizes(tokenizer: Any) -> dict[str, Any]:
    """Give the shape of a vision model's language model."""
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 8192,
        "initializer_range": 0.1,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "rms_norm_eps": 1e-6,
    }
