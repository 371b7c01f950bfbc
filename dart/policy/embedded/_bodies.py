"""The requests that the embedded server takes."""

import base64
import binascii
import hashlib
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException

from dart._support.images import png_size
from dart.models._chat import Turn
from dart.models._features import Picture
from dart.policy._messages import WireCall
from dart.policy._tools import arguments_of

_PNG_URL = "data:image/png;base64,"
_Zero = Annotated[float, Meta(ge=0, le=0)]
_One = Annotated[float, Meta(ge=1, le=1)]


class _Text(Struct, tag="text"):
    text: str


class _Url(Struct):
    url: str


class _Image(Struct, tag="image_url"):
    image_url: _Url


class _Message(Struct):
    role: str
    content: str | list[_Text | _Image] | None = None
    tool_calls: list[WireCall] = []
    tool_call_id: str = ""

    def turn(self) -> Turn:
        content, more = self.content or "", dict[str, object]()
        if self.tool_call_id:
            more["tool_call_id"] = self.tool_call_id
        if self.tool_calls:
            more["tool_calls"] = [*map(_for_template, self.tool_calls)]
        return Turn(
            self.role, [content] if isinstance(content, str) else [*map(_part, content)], more
        )


class Completion(Struct):
    model: str
    messages: Annotated[list[_Message], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=1)] = 512
    temperature: Annotated[float, Meta(ge=0)] = 1
    seed: int | None = None
    stop: list[str] = []
    tools: list[dict[str, Any]] | None = None
    # What it cannot do is refused, not ignored.
    tool_choice: Literal["auto", "none"] = "auto"
    n: Literal[1] = 1
    top_k: Literal[-1, 0] = -1
    top_p: _One = 1
    min_p: _Zero = 0
    repetition_penalty: _One = 1
    frequency_penalty: _Zero = 0
    presence_penalty: _Zero = 0


class Lora(Struct):
    lora_name: str
    lora_path: str = ""


class _Source(Struct):
    weights_path: str


class Reload(Struct):
    method: Literal["reload_weights"]
    kwargs: _Source


def _for_template(call: WireCall) -> dict[str, object]:
    try:
        function = {"name": call.function.name, "arguments": arguments_of(call.to_record())}
    except ValueError:
        raise HTTPException(400, "A tool call's arguments must be a JSON object.") from None
    return {"id": call.id, "type": "function", "function": function}


def _part(part: _Text | _Image) -> str | Picture:
    if isinstance(part, _Text):
        return part.text
    try:
        png = base64.b64decode(part.image_url.url.removeprefix(_PNG_URL), validate=True)
    except (binascii.Error, ValueError):
        png = b""
    if (size := png_size(png)) is None:
        raise HTTPException(400, f"An image must be a whole PNG file, as {_PNG_URL}...")
    return Picture(hashlib.sha256(png).hexdigest(), size, lambda: png)
