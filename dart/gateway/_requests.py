"""An OpenAI chat request, as dart's records."""

import hashlib
import io
import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import pybase64
from msgspec import Meta, Struct

from dart._support.images import MAX_MEGAPIXELS, png_flaw, shrunk_size
from dart.gateway._faults import BadRequest
from dart.policy import ChatMessage, SamplingOptions, TextPart, arguments_of, instructed
from dart.records import Image, Message
from dart.store import RunFolder

_Tokens = Annotated[int, Meta(ge=1)] | None
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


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
    """What an agent asked for in one call."""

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

    def __init__(self, folder: RunFolder, max_pixels: int) -> None:
        self._folder = folder
        self._max_pixels = max_pixels
        self._known: dict[bytes, Image] = {}

    def take(self, url: str) -> tuple[Image, bytes]:
        """Store the image of a data: URL, and give its record and its PNG file. It blocks."""
        key = hashlib.sha256(url.encode()).digest()
        if image := self._known.get(key):
            return image, self._folder.image_path(image.sha256).read_bytes()
        png = _to_png(url, self._max_pixels)
        image = self._folder.save_image(png)
        self._known[key] = image
        return image, png


def _decode(data: bytes) -> _Body:
    """Take whatever vLLM would, which reads its requests with Python's own, laxer decoder."""
    try:
        return msgspec.json.decode(data, type=_Body)
    except ValueError:
        # JavaScript leaves half of a surrogate pair where it cuts a string, as in "\\ud83d".
        text = json.dumps(json.loads(data, parse_constant=lambda _: None), ensure_ascii=False)
        whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return msgspec.json.decode(whole, type=_Body, strict=False)


def read_request(data: bytes, image_cache: ImageCache) -> ChatRequest:
    """Decode and check the body of an agent's call. It blocks if there are images."""
    try:
        body = _decode(data)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"the agent's request is no chat completion request: {error}.") from None
    if body.n not in (None, 1):
        raise BadRequest(f"the agent asked for n = {body.n} replies at once. Make a call for each.")
    tools = body.tools or []
    if body.functions or not all(_is_function(tool) for tool in tools):
        raise BadRequest('the agent must list its tools in `tools`, each of type "function".')
    pngs: dict[str, bytes] = {}
    prompt = [_to_message(message, image_cache, pngs) for message in body.messages]
    if constraints := _constraints(body):
        prompt = instructed(prompt, "\n".join(constraints.values()))
    stops = [body.stop] if isinstance(body.stop, str) else body.stop or []
    options = SamplingOptions(
        tools=tools,
        may_call=body.tool_choice != "none",
        stop=[stop for stop in stops if stop],
        max_tokens=body.max_completion_tokens or body.max_tokens,
    )
    return ChatRequest(
        prompt=prompt,
        pngs=pngs,
        options=options,
        model=body.model,
        stream=bool(body.stream),
        with_usage=bool(body.stream_options and body.stream_options.include_usage),
        unenforced=list(constraints),
    )


def _is_function(tool: dict[str, Any]) -> bool:
    return isinstance(tool.get("function"), dict) and isinstance(tool["function"].get("name"), str)


def _constraints(body: _Body) -> dict[str, str]:
    """Put the constraints on the reply into words, by the name of their field.

    Forcing them would sample from another distribution than the one that is trained.
    """
    found = {}
    choice = body.tool_choice
    if isinstance(choice, dict) and _is_function(choice):
        found["tool_choice"] = f"Reply by calling {choice['function']['name']}."
    elif choice not in (None, "auto", "none"):
        found["tool_choice"] = "Reply by calling a tool."
    form = body.response_format
    if form and form.type != "text":
        schema = form.json_schema.get("schema")
        shape = f" that follows this schema: {msgspec.json.encode(schema).decode()}"
        found["response_format"] = f"Reply with only a JSON object{shape if schema else '.'}"
    return found


def _to_message(message: ChatMessage, image_cache: ImageCache, pngs: dict[str, bytes]) -> Message:
    """Give the record of a message, and add its images to `pngs`."""
    parts: list[str | Image] = []
    for part in message.parts:
        if not isinstance(part, TextPart):
            image, png = image_cache.take(part.url)
            pngs[image.sha256] = png
            parts.append(image)
        elif part.text:
            parts.append(part.text)
    calls = tuple(call.to_record() for call in message.tool_calls or ())
    try:
        for call in calls:
            arguments_of(call)
    except (ValueError, RecursionError):
        raise BadRequest("the agent sent a tool call whose arguments are no JSON object.") from None
    return Message(message.template_role, tuple(parts), calls, message.tool_call_id or "")


def _to_png(url: str, max_pixels: int) -> bytes:
    """Convert an image to plain RGB, which a server and the learner cannot read differently."""
    import PIL.Image  # slow to load
    import PIL.ImageOps

    head, _, encoded = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise BadRequest("the agent sent an image's address. Send its bytes, as a data: URL.")
    try:
        data = pybase64.b64decode(encoded)
        image = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_MEGAPIXELS * 10**6:
            raise ValueError(f"over the limit of {MAX_MEGAPIXELS} million pixels")
        image.load()
        is_plain = (image.format, image.mode) == ("PNG", "RGB") and not image.info
        if is_plain and image.width * image.height <= max_pixels and not png_flaw(data):
            return data
        upright = PIL.ImageOps.exif_transpose(image).convert("RGBA")
        flat = PIL.Image.new("RGB", upright.size, "white")
        flat.paste(upright, mask=upright)
        file = io.BytesIO()
        size = shrunk_size(flat.size, max_pixels)
        flat.resize(size, PIL.Image.Resampling.BICUBIC).save(file, "PNG", compress_level=1)
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        reason = "no PNG, JPEG, WebP or GIF" if "BytesIO" in str(error) else error
        raise BadRequest(f"the agent sent an image that cannot be read ({reason}).") from None
    return file.getvalue()
