"""The requests that the embedded server takes."""

import base64
import binascii
import hashlib
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from dart._support.images import png_size
from dart.models._chat import Turn
from dart.models._features import Picture
from dart.policy._messages import ChatMessage, ImagePart, TextPart
from dart.policy._tools import template_fields
from dart.records import Message

_PNG_URL = "data:image/png;base64,"
_Zero = Annotated[float, Meta(ge=0, le=0)]
_One = Annotated[float, Meta(ge=1, le=1)]


class Refusal(Exception):
    """A request that the server will not serve, and the status to answer it with."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ChatBody(Struct):
    """A request for a chat completion."""

    model: str
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=1)] = 512
    temperature: Annotated[float, Meta(ge=0)] = 1
    seed: int | None = None
    stop: list[str] = []
    tools: list[dict[str, Any]] | None = None
    chat_template_kwargs: dict[str, Any] = {}
    # The types below allow only what the server does, so any other value is refused, not ignored.
    tool_choice: Literal["auto", "none"] = "auto"
    n: Literal[1] = 1
    top_k: Literal[-1, 0] = -1
    top_p: _One = 1
    min_p: _Zero = 0
    repetition_penalty: _One = 1
    frequency_penalty: _Zero = 0
    presence_penalty: _Zero = 0


class DetokenizeBody(Struct):
    """A request for the text of some tokens."""

    tokens: list[Annotated[int, Meta(ge=0, lt=2**31)]]


class AdapterBody(Struct):
    """A request to load or unload an adapter."""

    lora_name: str
    lora_path: str = ""


class _ReloadArguments(Struct):
    weights_path: str


class ReloadBody(Struct):
    """A request to replace the full weights."""

    method: Literal["reload_weights"]
    kwargs: _ReloadArguments


def to_turn(message: ChatMessage) -> Turn:
    """Give a message as the model's chat template takes it."""
    calls = tuple(call.to_record() for call in message.tool_calls or ())
    try:
        more = template_fields(
            Message(message.template_role, (), calls, message.tool_call_id or "")
        )
    except ValueError:
        raise Refusal(400, "A tool call's arguments must be a JSON object.") from None
    parts = [_to_part(part) for part in message.parts]
    return Turn(message.template_role, parts or [""], more, message.thought)


def _to_part(part: TextPart | ImagePart) -> str | Picture:
    if isinstance(part, TextPart):
        return part.text
    try:
        png = base64.b64decode(part.url.removeprefix(_PNG_URL), validate=True)
    except (binascii.Error, ValueError):
        png = b""
    size = png_size(png)
    if size is None:
        raise Refusal(400, f"An image must be a whole PNG file, as {_PNG_URL}...")
    return Picture(hashlib.sha256(png).hexdigest(), size, lambda: png)
