"""Adapters made by plain PEFT, and what plain transformers computes with them."""

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model

TOKENS = torch.tensor([[2, 3, 4, 5, 6, 7, 5, 6]])


def plain_model(name, **options):
    config = transformers.AutoConfig.from_pretrained(name)
    sees = hasattr(config, "vision_config")
    auto = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    return auto.from_pretrained(name, **{"dtype": torch.float32} | options).eval()


def with_adapter(base, adapter):
    return PeftModel.from_pretrained(plain_model(base), adapter).eval()


def write_adapter(model, folder, seed=0, size=0.05, **settings):
    """Every trainable weight is moved at random. Gives the model as it then is, unmerged."""
    torch.manual_seed(seed)
    lora = LoraConfig(**{"r": 3, "target_modules": ["q_proj", "down_proj"]} | settings)
    adapted = get_peft_model(model, lora).eval()
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter += size * torch.randn_like(parameter)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted


@torch.no_grad()
def gap(one, other):
    """The largest difference between two models' logprobs."""
    first, second = (model(TOKENS).logits.float().log_softmax(-1) for model in (one, other))
    return float((first - second).abs().max())
