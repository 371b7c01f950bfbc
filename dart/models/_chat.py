"""Messages as token ids, by the model's own chat template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import transformers
from jinja2 import TemplateError

from dart._support.reasoning import split_reasoning
from dart._support.templates import SystemRole, fit_system_messages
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
    reasoning: str = ""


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
        self,
        turns: Sequence[Turn],
        tools: list[Any] | None = None,
        arguments: Mapping[str, Any] = {},
    ) -> tuple[list[int], list[Picture]]:
        """The prompt's token ids, with every token of each image, and the images in order."""
        pictures = [part for turn in turns for part in turn.parts if isinstance(part, Picture)]
        turns = self._fitted(turns)
        tokens = self._encode(self._render(turns, {**arguments, "tools": tools}, open_reply=True))
        if not pictures:
            return tokens, []
        if self._image_token is None or tokens.count(self._image_token) != len(pictures):
            raise ImageMismatch("the model takes no images")
        layouts = (layout_of(self._family, picture.size) for picture in pictures)
        expanded: list[int] = []
        for token in tokens:
            expanded += next(layouts).tokens if token == self._image_token else [token]
        return expanded, pictures

    def reply(
        self, turns: Sequence[Turn], text: str, arguments: Mapping[str, Any] = {}
    ) -> list[int]:
        """The tokens with which the model would have said `text`, through its end token."""
        turns = self._fitted(turns)
        opening = self._render(turns, arguments, open_reply=True)
        whole = self._render([*turns, self._said(text)], arguments, open_reply=False)
        tokens = self._encode(whole[len(opening) :] if whole.startswith(opening) else text)
        for index, token in enumerate(tokens):
            if token in self.ends:
                return tokens[: index + 1]
        return [*tokens, self.tokenizer.eos_token_id]

    @cached_property
    def takes_tools(self) -> bool:
        """Whether the template shows the tools that it is given."""
        tool = {"name": "a_tool_to_show", "description": "", "parameters": {}}
        arguments = {"tools": [{"type": "function", "function": tool}]}
        try:
            prompt = self._render([Turn("user", ["Hi"])], arguments, open_reply=True)
        except TemplateError:
            return False
        return "a_tool_to_show" in prompt

    def _said(self, text: str) -> Turn:
        """A template that writes the think block itself needs the reasoning apart."""
        reasoning, answer = split_reasoning(text)
        if reasoning and "reasoning_content" in str(self.tokenizer.chat_template):
            return Turn("assistant", [answer.strip()], reasoning=reasoning)
        return Turn("assistant", [text.strip()])

    def _fitted(self, turns: Sequence[Turn]) -> Sequence[Turn]:
        if all(turn.role != "system" for turn in turns):
            return turns
        return fit_system_messages(turns, self._system_role, Turn)

    @cached_property
    def _system_role(self) -> SystemRole:
        def shows(*roles: str) -> bool:
            turns = [Turn(role, [f"Text {number}."]) for number, role in enumerate(roles)]
            try:
                prompt = self._render(turns, {}, open_reply=True)
            except TemplateError:
                return False
            return all(f"Text {number}." in prompt for number in range(len(roles)))

        if not shows("user", "assistant", "user"):  # it needs arguments, so nothing can be told
            return "anywhere"
        if not shows("system", "user"):
            return "nowhere"
        return "anywhere" if shows("system", "user", "assistant", "user", "system") else "first"

    def _render(
        self, turns: Sequence[Turn], arguments: Mapping[str, Any], *, open_reply: bool
    ) -> str:
        text: str = self.tokenizer.apply_chat_template(
            [self._message(turn) for turn in turns],
            add_generation_prompt=open_reply,
            tokenize=False,
            **arguments,
        )
        return text

    def _message(self, turn: Turn) -> dict[str, object]:
        message = {"role": turn.role, "content": self._content(turn.parts), **turn.more}
        if turn.reasoning:  # templates know it by either name
            message |= {"reasoning": turn.reasoning, "reasoning_content": turn.reasoning}
        return message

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
