"""The client's side of vLLM's chat route: encoding a request, and decoding its reply."""

import math
import re
from collections.abc import Container, Mapping, Sequence

import msgspec
import pybase64
from msgspec import Struct

from dart._support.reasoning import split_reasoning
from dart.actors import Fault
from dart.policy._messages import ReplyMessage, TextPart, WireCall
from dart.records import Image, Message, ToolCall

_MISSING_LOGPROB = -9999
_CONTEXT_FULL = re.compile(r"maximum context length|longer than the maximum model length")
# A server fills in what is left out from the model's generation_config.json.
_WHOLE_DISTRIBUTION = {
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
}


class ContextFull(Fault):
    """The prompt does not fit the model."""


class Completion(Struct, frozen=True):
    """One reply of the model, with the tokens and logprobs that training needs."""

    text: str
    token_ids: list[int]
    logprobs: list[float]
    prompt_token_ids: list[int]
    """Empty from servers that cannot return them."""
    finish_reason: str
    weight_labels: list[str]
    """What the server calls the full weights that it used, if it says."""
    tool_calls: list[ToolCall] = []
    token_texts: list[str] = []
    """The text of each token. Empty from servers that do not spell them."""
    reasoning: str = ""
    """What the model thought first. If the server gave it inline, `text` has it too."""


class _WeightVersion(Struct):
    version: str


class _Token(Struct):
    token: str
    logprob: float
    spelling: list[int] | None = msgspec.field(name="bytes", default=None)


class _Logprobs(Struct):
    content: list[_Token]


class _Choice(Struct):
    message: ReplyMessage
    finish_reason: str
    logprobs: _Logprobs
    token_ids: list[int] | None = None
    weight_versions: list[_WeightVersion] | None = None


class _Usage(Struct):
    completion_tokens: int | None = None


class _ChatResponse(Struct):
    choices: tuple[_Choice]
    usage: _Usage | None = None
    prompt_token_ids: list[int] | None = None


def encode_image(png: bytes) -> bytes:
    """Give a PNG file as base64, to be made once and sent with every prompt that shows it."""
    return pybase64.b64encode(png)


def encode_chat(
    messages: Sequence[Message],
    images: Mapping[str, bytes],
    held: Container[str] | None = None,
    /,
    **settings: object,
) -> list[bytes]:
    """Give the JSON of a chat request in pieces. It is built by hand so that no image is copied.

    For a server that keeps images, `held` has those that it was sent. They are only named.
    """
    head = {
        **settings,
        **_WHOLE_DISTRIBUTION,
        "logprobs": True,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
        "return_weight_versions": True,
    }
    pieces = []
    text = _open_object(head) + b',"messages":['  # what has come since the last image
    for message in messages:
        text += _open_object(_beside_content(message)) + b',"content":'
        if not message.parts:
            text += b'""},'
            continue
        text += b"["
        for part in message.parts:
            if not isinstance(part, Image):
                text += msgspec.json.encode(TextPart(part)) + b","
                continue
            text += b'{"type":"image_url",'
            if held is not None:
                text += b'"uuid":%b,' % msgspec.json.encode(part.sha256)
            if held and part.sha256 in held:
                text += b'"image_url":null},'
            else:
                pieces.append(text + b'"image_url":{"url":"data:image/png;base64,')
                pieces.append(images[part.sha256])
                text = b'"}},'
        text = text.removesuffix(b",") + b"]},"
    return [*pieces, text.removesuffix(b",") + b"]}"]


def template_setting(arguments: Mapping[str, object]) -> dict[str, object]:
    """Give the field of a request that takes the chat template's arguments, if there are any."""
    return {"chat_template_kwargs": arguments} if arguments else {}


def _open_object(fields: dict[str, object]) -> bytes:
    """Give a JSON object without its closing brace, so that more fields can follow."""
    return msgspec.json.encode(fields)[:-1]


def _beside_content(message: Message) -> dict[str, object]:
    fields: dict[str, object] = {"role": message.role}
    if message.tool_calls:
        fields["tool_calls"] = [WireCall.of(call) for call in message.tool_calls]
    if message.reasoning:
        fields["reasoning"] = message.reasoning
    if message.role == "tool":
        fields["tool_call_id"] = message.tool_call_id
    return fields


def decode_chat(body: bytes) -> Completion:
    """Decode a chat response. Raises `ValueError` for anything but a whole reply of the policy."""
    try:
        response = msgspec.json.decode(body, type=_ChatResponse)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its reply is not a chat completion with logprobs ({error})") from None
    [choice] = response.choices
    if choice.finish_reason in ("abort", "error"):
        raise ValueError(f"it cut the reply short (finish_reason {choice.finish_reason})")
    tokens = choice.logprobs.content
    ids = choice.token_ids
    if ids is None:
        ids = _ids_from_names(tokens)
    logprobs = [token.logprob for token in tokens]
    if not ids or len(ids) != len(logprobs):
        raise ValueError(f"its reply has {len(ids)} token ids and {len(logprobs)} logprobs")
    sampled = response.usage.completion_tokens if response.usage else None
    if sampled not in (None, len(ids)):
        raise ValueError(f"its reply has {len(ids)} token ids, and its usage says {sampled}")
    if not all(math.isfinite(value) and value > _MISSING_LOGPROB for value in logprobs):
        raise ValueError("its reply lacks the logprob of a sampled token")
    return Completion(
        text=choice.message.content or "",
        token_ids=ids,
        logprobs=logprobs,
        prompt_token_ids=response.prompt_token_ids or [],
        finish_reason=choice.finish_reason,
        weight_labels=[weights.version for weights in choice.weight_versions or ()],
        tool_calls=[call.to_record() for call in choice.message.tool_calls or ()],
        token_texts=_token_texts(tokens),
        reasoning=choice.message.thought or split_reasoning(choice.message.content or "")[0],
    )


def _ids_from_names(tokens: list[_Token]) -> list[int]:
    """Older servers give a token's id only as its name, such as "token_id:42"."""
    if not all(re.fullmatch(r"token_id:[0-9]+", token.token) for token in tokens):
        raise ValueError("its reply has no token ids")
    return [int(token.token.removeprefix("token_id:")) for token in tokens]


def _token_texts(tokens: list[_Token]) -> list[str]:
    texts = [bytes(token.spelling or ()).decode(errors="replace") for token in tokens]
    if not any(texts) or texts[0].startswith("token_id:"):  # older servers spell out the id
        return []
    return texts


def is_cache_miss(error: Exception) -> bool:
    """Tell whether a server refused a request because it has lost an image that was only named."""
    return "Cache miss for" in str(error)


def is_context_full(status: int, message: str) -> bool:
    """Tell whether a server refused a request because its prompt does not fit the model."""
    return status == 400 and _CONTEXT_FULL.search(message) is not None
