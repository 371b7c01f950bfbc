"""Randomly initialised models with the architectures of Qwen2.5-VL and SmolVLM."""

import io
import json
import random

import PIL.Image
import torch
import transformers
from msgspec.structs import replace
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from dart.agents import create_agent
from dart.learn._recordings import unsampled_step
from dart.policy import encode_image
from dart.records import Image, Observation, Sample

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}IMAGE{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXT = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 8192,
    "initializer_range": 0.1,
    "bos_token_id": None,
    "rms_norm_eps": 1e-6,
}


def byte_tokenizer(special, image):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", *special])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    tokenizer.chat_template = TEMPLATE.replace("IMAGE", image)
    return tokenizer


def write_qwen(folder):
    names = ["vision_start", "image_pad", "vision_end", "video_pad", "box_start", "box_end"]
    marks = [f"<|{name}|>" for name in names]
    tokenizer = byte_tokenizer(marks, "".join(marks[:3]))
    start, image, end, video, *_ = tokenizer.convert_tokens_to_ids(marks)
    rope = {"rope_type": "default", "mrope_section": [8, 12, 12], "rope_theta": 100.0}
    text = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    config = transformers.Qwen2_5_VLConfig(
        text_config=TEXT | text | {"rope_parameters": rope},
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
    torch.manual_seed(0)
    transformers.Qwen2_5_VLForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    processor = {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": 14, "merge_size": 2}
    processor |= {"processor_class": "Qwen2_5_VLProcessor", "temporal_patch_size": 2}
    processor |= {"min_pixels": 3136, "max_pixels": 12845056}
    processor |= {"image_mean": [0.48, 0.46, 0.41], "image_std": [0.27, 0.26, 0.28]}
    processor |= {"do_normalize": True, "do_rescale": True, "rescale_factor": 1 / 255}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def write_smolvlm(folder):
    marks = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    tokenizer = byte_tokenizer(marks, "<image>")
    text = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.Idefics3Config(
        text_config=TEXT | text | {"model_type": "llama"},
        vision_config=sizes | {"num_hidden_layers": 1, "image_size": 64, "patch_size": 16},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
    )
    torch.manual_seed(0)
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    images = transformers.Idefics3ImageProcessorPil(  # it splits a screenshot into tiles
        size={"longest_edge": 128}, max_image_size={"longest_edge": 64}
    )
    template = tokenizer.chat_template
    transformers.Idefics3Processor(images, tokenizer, 4, template).save_pretrained(folder)
    return folder


def noise_png(seed, size=(160, 210)):
    pixels = random.Random(seed).randbytes(3 * 8 * 8)
    image = PIL.Image.frombytes("RGB", (8, 8), pixels).resize(size, PIL.Image.NEAREST)
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def uitars_prompts(config, folder, screenshots, replies):
    """Those of one episode, with its screenshots stored in `folder`."""
    agent, history = create_agent(config), []
    for png, reply in zip(screenshots, replies, strict=True):
        image = folder.save_image(png)
        prompt = agent.prompt(Observation("Capitalise each word."), image, history)
        history.append(replace(unsampled_step(prompt, reply), screenshot=image))
    return [step.prompt for step in history]


async def play(policy, folder, prompts):
    samples = []
    async with policy.session() as session:
        for seed, prompt in enumerate(prompts):
            shown = [p for message in prompt for p in message.parts if isinstance(p, Image)]
            files = {
                i.sha256: encode_image(folder.image_path(i.sha256).read_bytes()) for i in shown
            }
            reply = (await session.sample(prompt, files, seed, 1)).completion
            samples.append(Sample(reply.prompt_token_ids, reply.token_ids, reply.logprobs, shown))
    return samples
