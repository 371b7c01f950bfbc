"""Demonstrations from chat rows, in the shapes that OpenAI, trl, verl and dart's exports use."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from dart._support.images import image_bytes, to_plain_png
from dart._support.reasoning import with_reasoning
from dart.config import ConfigError, pixel_limit
from dart.learn._demonstrations import Demonstration
from dart.learn.warmup._collection import Collected
from dart.policy import arguments_of, with_calls
from dart.records import Image, Message, ToolCall

SHAPE = (
    'Write one object for each chat, such as {"messages": [{"role": "user", "content": "2+2?"}, '
    '{"role": "assistant", "content": "4"}]}.'
)
_PLACEHOLDER = "<image>"


class _Part(Struct):
    type: Literal["text", "image", "image_url"]
    text: str | None = None
    image: Any = None
    image_url: Any = None


class _Function(Struct):
    name: str
    arguments: str | dict[str, Any] = "{}"


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    weight: Literal[0, 1] | None = None
    """0 keeps an assistant's message in the prompts, and does not train on it."""


class _Row(Struct):
    messages: list[_Message] | None = None
    prompt: str | list[_Message] | None = None
    completion: str | list[_Message] | None = None
    images: list[Any] | None = None
    image: Any = None
    """Read only to tell of the mistake."""
    tools: str | list[dict[str, Any]] | None = None
    task_id: Any = None
    step: Any = None


def take_chat(row: object, place: str, folder: Path, into: Collected) -> None:
    """Take each of the assistant's messages. Images' paths are relative to `folder`. It blocks."""
    try:
        chat = msgspec.convert(row, _Row)
        if into.admits_task(chat.task_id):
            for demonstration in _ChatReader(chat, place, folder, into).demonstrations():
                into.add(demonstration)
    except msgspec.MsgspecError as error:
        raise ConfigError(f"{place}: is not a chat ({error}). {SHAPE}") from None
    except UnicodeError:
        raise ConfigError(
            f"{place}: has half of a character, as a \\u escape. Remove it."
        ) from None


class _ChatReader:
    def __init__(self, chat: _Row, place: str, folder: Path, into: Collected) -> None:
        self._chat = chat
        self._place = place
        self._folder = folder
        self._into = into
        self._images_left = list(chat.images or ())

    def demonstrations(self) -> Iterator[Demonstration]:
        written, first_trained = self._conversation()
        messages = [self._message(one) for one in written]
        if self._images_left:
            raise self._error(
                f"has more images than places for them. Mark each with {_PLACEHOLDER} in the text, "
                'or with a part {"type": "image"}.'
            )
        trained = [
            index
            for index, one in enumerate(written)
            if one.role == "assistant" and one.weight != 0 and index >= max(first_trained, 1)
        ]
        if not trained:
            raise self._error(f"has no reply of the assistant to learn. {SHAPE}")
        tools = self._tools()
        msgspec.msgpack.encode((messages, tools))  # fails on a lone surrogate
        for index in trained:
            yield Demonstration(messages[:index], self._reply(messages[index]), tools, self._place)

    def _conversation(self) -> tuple[list[_Message], int]:
        """All messages, and the index from which the assistant's are trained on."""
        chat = self._chat
        if chat.messages:
            # dart exports a row for each step, which repeats the replies of earlier rows.
            is_one_step = chat.task_id is not None and chat.step is not None
            return chat.messages, len(chat.messages) - 1 if is_one_step else 0
        if not (chat.prompt and chat.completion):
            raise self._error(f'has neither "messages" nor "prompt" and "completion". {SHAPE}')
        prompt = _as_messages(chat.prompt, "user")
        return [*prompt, *_as_messages(chat.completion, "assistant")], len(prompt)

    def _message(self, written: _Message) -> Message:
        return Message(
            role="system" if written.role == "developer" else written.role,
            parts=tuple(self._parts(written.content or "")),
            tool_calls=tuple(map(self._call, written.tool_calls or ())),
            tool_call_id=written.tool_call_id or "",
            reasoning=written.reasoning or written.reasoning_content or "",
        )

    def _parts(self, content: str | list[_Part]) -> Iterator[str | Image]:
        if isinstance(content, list):
            for part in content:
                if part.type == "text":
                    yield part.text or ""
                else:
                    yield self._image(part.image or part.image_url or self._next_image())
        elif _PLACEHOLDER in content and self._chat.image and not self._chat.images:
            raise self._error('has "image". Write "images", with a list.')
        elif self._chat.images and _PLACEHOLDER in content:
            for number, text in enumerate(content.split(_PLACEHOLDER)):
                if number:
                    yield self._image(self._next_image())
                if text:
                    yield text
        else:
            yield content

    def _call(self, written: _Call) -> ToolCall:
        arguments = written.function.arguments
        text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
        call = ToolCall(written.id or "", written.function.name, text)
        try:
            arguments_of(call)
        except ValueError:
            raise self._error(f"calls {call.name} with no JSON object. Correct it.") from None
        return call

    def _tools(self) -> list[dict[str, Any]]:
        tools = self._chat.tools or []
        if isinstance(tools, str):
            tools = msgspec.json.decode(tools, type=list[dict[str, Any]])
        return [
            one if "function" in one else {"type": "function", "function": one} for one in tools
        ]

    def _reply(self, message: Message) -> str:
        texts = [part for part in message.parts if isinstance(part, str)]
        if len(texts) < len(message.parts):
            raise self._error("has an image in a reply, which no model could write. Remove it.")
        style = self._into.config.policy.tool_parser
        text = with_calls("\n".join(texts), message.tool_calls, style)
        return with_reasoning(text, message.reasoning)

    def _next_image(self) -> object:
        if not self._images_left:
            raise self._error('has more places for images than its "images" holds. Add the rest.')
        return self._images_left.pop(0)

    def _image(self, written: object) -> Image:
        try:
            data = image_bytes(written, self._folder)
            png = to_plain_png(data, pixel_limit(self._into.config))
        except ValueError as error:
            raise self._error(f"has an image that cannot be read ({error}). Restore it.") from None
        return self._into.folder.save_image(png)

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self._place}: {problem}")


def _as_messages(given: str | list[_Message], role: Literal["user", "assistant"]) -> list[_Message]:
    return [_Message(role, given)] if isinstance(given, str) else given
