"""Messages as token ids, by the model's own chat template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import transformers

from dart.actors import Fault
from dart.models._vision import ImageMismatch, Picture, Vision


@dataclass(frozen=True)
class Turn:
    role: str
    parts: Sequence[str | Picture]
    more: Mapping[str, object] = field(default_factory=dict)
    """Tool calls, or the id of the call that it answers, as a template reads them."""


class Chat:
    def __init__(self, model: Any, name: str, vision: Vision | None) -> None:
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
        self._vision = vision
        if vision:  # its processor's template is the one that takes images
            found = transformers.ProcessorMixin.get_processor_dict(name)[0].get("chat_template")
            self.tokenizer.chat_template = found or self.tokenizer.chat_template
        if not self.tokenizer.chat_template:
            raise Fault(
                f"{name} has no chat template. Set policy.model to an instruct model.",
                retryable=False,
            )
        ends = model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

    def prompt(
        self, turns: Sequence[Turn], tools: list[Any] | None = None
    ) -> tuple[list[int], list[Picture]]:
        pictures = [part for turn in turns for part in turn.parts if isinstance(part, Picture)]
        tokens, vision = self._encode(self._render(turns, tools, open_reply=True)), self._vision
        if not pictures:
            return tokens, []
        if vision is None or tokens.count(vision.token) != len(pictures):
            raise ImageMismatch("the model takes no images")
        layouts, expanded = (vision.layout(picture.size) for picture in pictures), list[int]()
        for token in tokens:
            expanded += next(layouts).tokens if token == vision.token else [token]
        return expanded, pictures

    def reply(self, turns: Sequence[Turn], text: str) -> list[int]:
        """The tokens with which the model would have said `text`, through its end token."""
        opening = self._render(turns, open_reply=True)
        whole = self._render([*turns, Turn("assistant", [text.strip()])], open_reply=False)
        tokens = self._encode(whole[len(opening) :] if whole.startswith(opening) else text)
        end = next((n for n, token in enumerate(tokens) if token in self.ends), None)
        return [*tokens, self.tokenizer.eos_token_id] if end is None else tokens[: end + 1]

    def _render(
        self, turns: Sequence[Turn], tools: list[Any] | None = None, *, open_reply: bool
    ) -> str:
        messages = [{"role": t.role, "content": self._content(t.parts), **t.more} for t in turns]
        text: str = self.tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=open_reply, tokenize=False
        )
        return text

    def _content(self, parts: Sequence[str | Picture]) -> object:
        if self._vision is None:
            return "\n".join(part for part in parts if isinstance(part, str))
        # Text that spells the placeholder must not become an image.
        mark = self.tokenizer.convert_ids_to_tokens(self._vision.token)
        return [
            {"type": "text", "text": part.replace(mark, f"{mark[0]} {mark[1:]}")}
            if isinstance(part, str)
            else {"type": "image"}
            for part in parts
        ]

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))
