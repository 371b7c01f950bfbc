"""Plain transformers and PEFT, with the model's own processor. It uses none of dart's code."""

from unittest import mock

import torch
import transformers
from peft import PeftModel


class Reference:
    """The model in `base` with the weights of `checkpoint`, which may be an adapter."""

    def __init__(self, base, checkpoint):
        config = transformers.AutoConfig.from_pretrained(base)
        self.sees = hasattr(config, "vision_config")
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        self._processor = _processor(base, config, self._tokenizer) if self.sees else None
        auto = transformers.AutoModelForCausalLM
        if self.sees:
            auto = transformers.AutoModelForImageTextToText
        is_adapter = (checkpoint / "adapter_config.json").exists()
        model = auto.from_pretrained(
            base if is_adapter else checkpoint, attn_implementation="eager"
        )
        if is_adapter:
            model = PeftModel.from_pretrained(model, checkpoint, is_trainable=True)
        self.model = model.eval()

    def inputs(self, messages, images, reply):
        """The model's inputs for a prompt and its reply."""
        text = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        text += reply + self._tokenizer.eos_token
        if self.sees:
            return self._processor(text=[text], images=[images], return_tensors="pt")
        return {"input_ids": torch.tensor([self._tokenizer.encode(text)])}

    def logprobs(self, inputs, count):
        """Those of the last `count` tokens."""
        logits = self.model(**inputs, use_cache=False).logits[0, -count - 1 : -1]
        return logits.log_softmax(-1)[range(count), inputs["input_ids"][0, -count:]]

    def sampled_logprobs(self, inputs, count):
        """The same for a server. They differ if the rotary embedding changes inside the reply."""
        rope = getattr(self.model.config, "rope_parameters", None) or {}
        if rope.get("rope_type") != "longrope":
            return self.logprobs(inputs, count)
        tokens = inputs["input_ids"][0]
        places = range(len(tokens) - count, len(tokens))
        logits = [self.model(tokens[None, :place]).logits[0, -1] for place in places]
        return torch.stack(logits).log_softmax(-1)[range(count), tokens[-count:]]


def _processor(folder, config, tokenizer):
    processor_class = transformers.PROCESSOR_MAPPING[type(config)]
    if "video_processor" not in processor_class.get_attributes():
        return processor_class.from_pretrained(folder)
    # The part for videos needs torchvision, and images never reach it.
    with mock.patch.object(processor_class, "check_argument_for_proper_class"):
        return processor_class(transformers.AutoImageProcessor.from_pretrained(folder), tokenizer)
