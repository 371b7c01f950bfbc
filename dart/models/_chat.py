"""Messages as token ids, by the model's own chat template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import transformers

from dart.actors import Fault
from dart.models._family import ModelFamily, VisionFamily
from dart.models._features import Picture
from dart.models._inputs import ImageMismatch, layout_of


@dataclass(frozen=True)
class Turn:
    """One message of a conversation."""

    role: str
    parts: Sequence[str | Picture]
    more: Mapping[str, object] = field(default_factory=dict)
    """Tool calls, or the id of the call that it answers, as a template reads them."""


class Chat:
    """A model's tokenizer and chat template."""

    def __init__(self, family: ModelFamily, model: Any) -> None:
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(family.name)
        self._family = family
        self._image_token: int | None = None
        if isinstance(family, VisionFamily):
            self._image_token = family.placeholder
            # The processor's template is the one that takes images.
            processor_settings, _ = transformers.ProcessorMixin.get_processor_dict(family.name)
            template = processor_settings.get("chat_template")
            self.tokenizer.chat_template = template or self.tokenizer.chat_template
        if not self.tokenizer.chat_template:
            raise Fault(
                f"{family.name} has no chat template. Set policy.model to an instruct model.",
                retryable=False,
            )
        ends = model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        """The tokens that end a reply."""

    def prompt(
        self, turns: Sequence[Turn], tools: list[Any] | None = None
    ) -> tuple[list[int], list[Picture]]:
        """The prompt's token ids, with every token of each image, and the images in order."""
        pictures = [part for turn in turns for part in turn.parts if isinstance(part, Picture)]
        tokens = self._encode(self._render(turns, tools, open_reply=True))
        if not pictures:
            return tokens, []
        if self._image_token is None or tokens.count(self._image_token) != len(pictures):
            raise ImageMismatch("the model takes no images")
        layouts = (layout_of(self._family, picture.size) for picture in pictures)
        expanded: list[int] = []
        for token in tokens:
            expanded += next(layouts).tokens if token == self._image_token else [token]
        return expanded, pictures

    def reply(self, turns: Sequence[Turn], text: str) -> list[int]:
        """The tokens with which the model would have said `text`, through its end token."""
        opening = self._render(turns, open_reply=True)
        whole = self._render([*turns, Turn("assistant", [text.strip()])], open_reply=False)
        tokens = self._encode(whole[len(opening) :] if whole.startswith(opening) else text)
        for index, token in enumerate(tokens):
            if token in self.ends:
                return tokens[: index + 1]
        return [*tokens, self.tokenizer.eos_token_id]

    def _render(
        self, turns: Sequence[Turn], tools: list[Any] | None = None, *, open_reply: bool
    ) -> str:
        messages = [
            {"role": turn.role, "content": self._content(turn.parts), **turn.more} for turn in turns
        ]
        text: str = self.tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=open_reply, tokenize=False
        )
        return text

    def _content(self, parts: Sequence[str | Picture]) -> object:
        if self._image_token is None:
            return "\n".join(part for part in parts if isinstance(part, str))
        # Text that spells the placeholder must not become an image.
        placeholder = self.tokenizer.convert_ids_to_tokens(self._image_token)
        broken_up = f"{placeholder[0]} {placeholder[1:]}"
        return [
            {"type": "text", "text": part.replace(placeholder, broken_up)}
            if isinstance(part, str)
            else {"type": "image"}
            for part in parts
        ]

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))
