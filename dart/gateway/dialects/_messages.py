"""Anthropic's Messages."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from dart._support.runtime import runtime
from dart._support.serving import Response
from dart._support.tool_calls import to_json
from dart.gateway._faults import BadRequest, ThreadDeclined
from dart.gateway.dialects._dialect import (
    Ask,
    Dialect,
    Json,
    Refusal,
    TokenLimit,
    function_tool,
    hosted_tool,
    is_cut,
    named_events,
    stored_state,
    text_beside_reasoning,
    unreadable_part,
)
from dart.gateway.dialects._fields import read_fields
from dart.policy import ChatMessage, ImagePart, TextPart, WireCall, arguments_of
from dart.records import Step, ToolCall

_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 404: "not_found_error"}
_SIGNATURE = "dart"  # some clients drop a thinking block that has none from their history


class _Source(Struct):
    type: str
    media_type: str = ""
    data: str = ""


class _Block(Struct):
    """The fields of every type of block, so that an unknown type is refused by its name."""

    type: str
    text: str = ""
    thinking: str = ""
    source: _Source | str | None = None
    id: str = ""
    name: str = ""
    input: Json = {}
    tool_use_id: str = ""
    content: "str | list[_Block] | Json | None" = None
    is_error: bool | None = None


class _Turn(Struct):
    role: Literal["system", "user", "assistant"]
    content: str | list[_Block]


class _Tool(Struct):
    type: str | None = None
    name: str = ""
    description: str | None = None
    input_schema: Json | None = None


class _ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None


class _Thinking(Struct):
    type: str


class _Format(Struct):
    schema: Json | None = None


class _OutputConfig(Struct):
    format: _Format | None = None
    effort: str | None = None


class _Body(Struct):
    messages: Annotated[list[_Turn], Meta(min_length=1)]
    system: str | list[_Block] | None = None
    model: str = ""
    stream: bool | None = None
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None
    stop_sequences: list[str] | None = None
    max_tokens: TokenLimit = None
    thinking: _Thinking | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None
    chat_template_kwargs: Json | None = None


class Messages(Dialect):
    """The dialect of `/v1/messages`."""

    name = "Messages"

    def read(self, body: Json) -> Ask:
        """Read a Messages request."""
        if body.get("thread"):
            raise ThreadDeclined(str(stored_state("`thread`")))
        if body.get("container"):
            raise stored_state("`container`")
        if body.get("mcp_servers"):
            raise hosted_tool("mcp_servers")
        request, warnings = read_fields(body, _Body)
        system = [_Turn("system", request.system)] if request.system else []
        choice = request.tool_choice or _ToolChoice("auto")
        ask = Ask(
            messages=[one for turn in [*system, *request.messages] for one in _to_messages(turn)],
            model=request.model,
            tools=[_to_tool(tool) for tool in request.tools or ()],
            may_call=choice.type != "none",
            stop=request.stop_sequences or [],
            max_tokens=request.max_tokens,
            stream=bool(request.stream),
            template=request.chat_template_kwargs or {},
            warnings=warnings,
        )
        if request.thinking:
            ask.switch_thinking("thinking", on=request.thinking.type != "disabled")
        if choice.type in ("any", "tool"):
            ask.require_call(choice.name)
        output = request.output_config or _OutputConfig()
        ask.set_effort("output_config.effort", output.effort)
        if form := output.format or request.output_format:
            ask.require_json("output_config.format", form.schema)
        return ask

    def reply(self, step: Step, ask: Ask) -> Response:
        """Return a step as a message, or as its events."""
        message = {
            "id": f"msg_{runtime().new_id()}",
            "type": "message",
            "role": "assistant",
            "model": ask.model,
            "content": list(_blocks(step)),
            **_ending(step, ask),
            "usage": {
                "input_tokens": len(step.prompt_token_ids),
                "output_tokens": len(step.token_ids),
            },
        }
        if ask.stream:
            return named_events(_events(message))
        return Response(200, msgspec.json.encode(message))

    def _error(self, refusal: Refusal) -> Json:
        message = refusal.message
        if refusal.code == "context_length_exceeded":
            message = f"prompt is too long: {message}"  # clients know it by these words
        kind = _ERROR_TYPES.get(refusal.status, "api_error")
        details = {"error_code": refusal.code}
        return {"type": "error", "error": {"type": kind, "message": message, "details": details}}


def _to_tool(tool: _Tool) -> Json:
    if tool.type not in (None, "custom"):
        raise hosted_tool(str(tool.type))
    if not tool.name:
        raise BadRequest("the agent sent a tool without a `name`.")
    return function_tool(tool.name, tool.description, tool.input_schema)


def _to_messages(turn: _Turn) -> list[ChatMessage]:
    """A message for each tool result in a turn, and then one for the rest of it."""
    results = []
    thoughts = []
    calls = []
    parts = []
    for block in _as_blocks(turn.content):
        if block.type == "tool_result":
            results.append(_to_result(block))
        elif block.type == "thinking":
            thoughts.append(block.thinking)
        elif block.type == "tool_use":
            calls.append(WireCall.of(ToolCall(block.id, block.name, to_json(block.input))))
        else:
            parts.append(_to_part(block))
    if results and not (parts or calls or thoughts):
        return results
    return [*results, ChatMessage(turn.role, parts, calls, reasoning="\n".join(thoughts))]


def _to_result(result: _Block) -> ChatMessage:
    parts = [_to_part(block) for block in _as_blocks(result.content)]
    if result.is_error:
        parts.insert(0, TextPart("Error:"))  # chat templates have no such flag
    return ChatMessage("tool", parts, tool_call_id=result.tool_use_id)


def _as_blocks(content: str | list[_Block] | Json | None) -> list[_Block]:
    if isinstance(content, dict):
        raise ValueError("a tool result's content must be text or a list of blocks")
    if isinstance(content, str):
        return [_Block("text", content)]
    return content or []


def _to_part(block: _Block) -> TextPart | ImagePart:
    if block.type == "text":
        return TextPart(block.text)
    if block.type != "image":
        raise unreadable_part(block.type)
    if not (isinstance(block.source, _Source) and block.source.type == "base64"):
        raise BadRequest("the agent sent an image's address. Send its bytes, as a base64 source.")
    return ImagePart(f"data:;base64,{block.source.data}")


def _blocks(step: Step) -> Iterator[Json]:
    if step.reasoning:
        yield {"type": "thinking", "thinking": step.reasoning, "signature": _SIGNATURE}
    text = text_beside_reasoning(step)
    if text or not step.tool_calls:
        yield {"type": "text", "text": text}
    for call in step.tool_calls:
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call)}


def _ending(step: Step, ask: Ask) -> Json:
    if is_cut(step):
        return {"stop_reason": "max_tokens", "stop_sequence": None}
    if step.tool_calls:
        return {"stop_reason": "tool_use", "stop_sequence": None}
    # A server cuts the stop sequence from the text, and leaves it in the tokens.
    sampled = "".join(step.token_texts)
    reached = [stop for stop in ask.stop if stop and stop in sampled]
    stop = min(reached, key=sampled.index, default=None)
    return {"stop_reason": "stop_sequence" if stop else "end_turn", "stop_sequence": stop}


def _events(message: Json) -> Iterator[Json]:
    ending = {name: message[name] for name in ("stop_reason", "stop_sequence")}
    begun = {"content": [], "usage": message["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": message | dict.fromkeys(ending) | begun}
    for index, block in enumerate(message["content"]):
        blank, deltas = _as_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _as_deltas(block: Json) -> tuple[dict[str, Any], list[Json]]:
    """The fields that a block starts with, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
    if block["type"] == "thinking":
        thinking = {"type": "thinking_delta", "thinking": block["thinking"]}
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return {"thinking": "", "signature": ""}, [thinking, signature]
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": to_json(block["input"])}]
