"""An OpenAI chat request, as dart's records."""

import hashlib
import io
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import pybase64
from msgspec import Meta, Struct

from dart._support.images import MAX_MEGAPIXELS, png_flaw
from dart.gateway._faults import BadRequest
from dart.policy import SamplingOptions, WireCall, arguments_of, instructed
from dart.records import Image, Message
from dart.store import RunFolder

_Tokens = Annotated[int, Meta(ge=1)] | None
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


class _Text(Struct, tag="text"):
    text: str


class _Url(Struct):
    url: str


class _Picture(Struct, tag="image_url"):
    image_url: _Url | str


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Text | _Picture] | None = None
    tool_calls: list[WireCall] | None = None
    tool_call_id: str | None = None


class _Streaming(Struct):
    include_usage: bool = False


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] = {}


class _Body(Struct):
    """The sampling settings are the run's, so they are not read."""

    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    model: str = ""
    stream: bool | None = None
    stream_options: _Streaming | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    response_format: _Format | None = None
    stop: str | list[str] | None = None
    max_tokens: _Tokens = None
    max_completion_tokens: _Tokens = None
    n: int | None = None
    functions: Any = None


@dataclass(frozen=True)
class ChatRequest:
    prompt: list[Message]
    pngs: dict[str, bytes]
    """The prompt's images, by hash."""
    options: SamplingOptions
    model: str
    stream: bool
    with_usage: bool
    unenforced: list[str]
    """The constraints on the reply that were only put into words."""


class ImageCache:
    """An episode's images. An agent sends them again with every call, and each is decoded once."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._known: dict[bytes, Image] = {}

    def take(self, url: str) -> tuple[Image, bytes]:
        """It blocks until the image is stored."""
        if image := self._known.get(key := hashlib.sha256(url.encode()).digest()):
            return image, self._folder.image_path(image.sha256).read_bytes()
        self._known[key] = image = self._folder.save_image(png := _to_png(url))
        return image, png


def read_request(data: bytes, image_cache: ImageCache) -> ChatRequest:
    """It blocks if there are images."""
    try:
        body = msgspec.json.decode(data, type=_Body)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"the agent's request is no chat completion request: {error}.") from None
    if body.n not in (None, 1):
        raise BadRequest(f"the agent asked for n = {body.n} replies at once. Make a call for each.")
    if body.functions or not all(map(_is_function, tools := body.tools or [])):
        raise BadRequest('the agent must list its tools in `tools`, each of type "function".')
    pngs: dict[str, bytes] = {}
    prompt = [_to_message(said, image_cache, pngs) for said in body.messages]
    if constraints := _constraints(body):
        prompt = instructed(prompt, "\n".join(constraints.values()))
    stop = [body.stop] if isinstance(body.stop, str) else body.stop or []
    most = body.max_completion_tokens or body.max_tokens
    options = SamplingOptions(tools, body.tool_choice != "none", [*filter(None, stop)], most)
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    return ChatRequest(
        prompt, pngs, options, body.model, bool(body.stream), with_usage, [*constraints]
    )


def _is_function(tool: dict[str, Any]) -> bool:
    return isinstance(tool.get("function"), dict) and isinstance(tool["function"].get("name"), str)


def _constraints(body: _Body) -> dict[str, str]:
    """Forcing them would sample from another distribution than the one that is trained."""
    found, choice, form = {}, body.tool_choice, body.response_format
    if isinstance(choice, dict) and _is_function(choice):
        found["tool_choice"] = f"Reply by calling {choice['function']['name']}."
    elif choice not in (None, "auto", "none"):
        found["tool_choice"] = "Reply by calling a tool."
    if form and form.type != "text":
        schema = form.json_schema.get("schema")
        shape = f" that follows this schema: {msgspec.json.encode(schema).decode()}"
        found["response_format"] = f"Reply with only a JSON object{shape if schema else '.'}"
    return found


def _to_message(said: ChatMessage, image_cache: ImageCache, pngs: dict[str, bytes]) -> Message:
    parts: list[str | Image] = []
    for part in [_Text(said.content)] if isinstance(said.content, str) else said.content or ():
        if isinstance(part, _Text):
            parts += [part.text] if part.text else []
            continue
        url = part.image_url
        image, png = image_cache.take(url if isinstance(url, str) else url.url)
        pngs[image.sha256] = png
        parts.append(image)
    calls = tuple(call.to_record() for call in said.tool_calls or ())
    try:
        for call in calls:
            arguments_of(call)
    except (ValueError, RecursionError):
        raise BadRequest("the agent sent a tool call whose arguments are no JSON object.") from None
    role = "system" if said.role == "developer" else said.role
    return Message(role, tuple(parts), calls, said.tool_call_id or "")


def _to_png(url: str) -> bytes:
    """Plain RGB, which a server and the learner cannot read differently."""
    import PIL.Image  # slow to load
    import PIL.ImageOps

    head, _, encoded = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise BadRequest("the agent sent an image's address. Send its bytes, as a data: URL.")
    try:
        image = PIL.Image.open(io.BytesIO(data := pybase64.b64decode(encoded)), formats=_FORMATS)
        if image.width * image.height > MAX_MEGAPIXELS * 10**6:
            raise ValueError(f"over the limit of {MAX_MEGAPIXELS} million pixels")
        image.load()
        if (image.format, image.mode) == ("PNG", "RGB") and not (png_flaw(data) or image.info):
            return data
        upright = PIL.ImageOps.exif_transpose(image).convert("RGBA")
        flat = PIL.Image.new("RGB", upright.size, "white")
        flat.paste(upright, mask=upright)
        flat.save(file := io.BytesIO(), "PNG", compress_level=1)
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        reason = "no PNG, JPEG, WebP or GIF" if "BytesIO" in str(error) else error
        raise BadRequest(f"the agent sent an image that cannot be read ({reason}).") from None
    return file.getvalue()
