"""An agent's request in any dialect, as dart's records."""

from dataclasses import dataclass

import msgspec
from msgspec import Struct

from dart._support.serving import Request
from dart.gateway._faults import BadRequest
from dart.gateway._images import ImageCache
from dart.gateway.dialects import CHAT, Ask, Dialect, decode_object
from dart.policy import ChatMessage, SamplingOptions, TextPart, arguments_of, instructed
from dart.records import Image, Message

AUXILIARY_MODEL = "dart-auxiliary"
_AUXILIARY_HEADER = "x-dart-auxiliary"
_PREFILL = (
    "The agent's last message is the assistant's. It is not continued as a prefill: the model "
    "sees a finished turn, and starts a new one."
)


@dataclass(frozen=True)
class ModelRequest:
    """One call of an agent, ready for the model server."""

    ask: Ask
    prompt: list[Message]
    pngs: dict[str, bytes]
    """The prompt's images, by hash."""
    options: SamplingOptions


class _Named(Struct):
    model: object = ""


def is_marked_auxiliary(request: Request) -> bool:
    """Tell whether a header or the model's name says that a call is not the policy's."""
    if request.headers.get(_AUXILIARY_HEADER, "").lower() not in ("", "0", "false"):
        return True
    body = request.body or b""
    try:
        try:
            model = msgspec.json.decode(body, type=_Named).model  # it skips the images
        except ValueError:
            model = decode_object(body).get("model")
    except (ValueError, RecursionError):
        return False  # reading the request will say what is wrong with it
    return isinstance(model, str) and AUXILIARY_MODEL in model


def read_request(data: bytes, image_cache: ImageCache, dialect: Dialect = CHAT) -> ModelRequest:
    """Decode and check the body of an agent's call. It blocks if there are images."""
    try:
        ask = dialect.read(decode_object(data))
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"the agent's request is no {dialect.name} request: {error}.") from None
    pngs: dict[str, bytes] = {}
    prompt = [to_message(message, image_cache, pngs) for message in ask.messages]
    if prompt[-1].role == "assistant":
        ask.warnings.append(_PREFILL)
    if ask.constraints:
        prompt = instructed(prompt, "\n".join(ask.constraints))
    options = SamplingOptions(
        tools=ask.tools,
        may_call=ask.may_call,
        stop=[stop for stop in ask.stop if stop],
        max_tokens=ask.max_tokens,
        template=ask.template,
    )
    return ModelRequest(ask, prompt, pngs, options)


def to_message(message: ChatMessage, image_cache: ImageCache, pngs: dict[str, bytes]) -> Message:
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
    return Message(
        message.template_role, tuple(parts), calls, message.tool_call_id or "", message.thought
    )
