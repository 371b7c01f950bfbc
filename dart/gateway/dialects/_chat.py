"""OpenAI's chat completions."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from dart._support.runtime import runtime
from dart._support.serving import Response
from dart.gateway._faults import BadRequest
from dart.gateway.dialects._dialect import (
    Ask,
    Dialect,
    Json,
    TokenLimit,
    is_cut,
    text_beside_reasoning,
)
from dart.gateway.dialects._fields import ignored, read_fields
from dart.policy import ChatMessage, WireCall
from dart.records import Step


class _Streaming(Struct):
    include_usage: bool = False


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json = {}


class _Body(Struct):
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    model: str = ""
    stream: bool | None = None
    stream_options: _Streaming | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    response_format: _Format | None = None
    stop: str | list[str] | None = None
    max_tokens: TokenLimit = None
    max_completion_tokens: TokenLimit = None
    reasoning_effort: str | None = None
    chat_template_kwargs: Json | None = None
    n: int | None = None
    functions: Any = None


class ChatCompletions(Dialect):
    """The dialect of `/v1/chat/completions`."""

    name = "chat completion"

    def read(self, body: Json) -> Ask:
        """Read a chat completion request."""
        chat, warnings = read_fields(body, _Body)
        if chat.n not in (None, 1):
            raise BadRequest(
                f"the agent asked for n = {chat.n} replies at once. Make a call for each."
            )
        tools = chat.tools or []
        if chat.functions or not all(_is_function(tool) for tool in tools):
            raise BadRequest('the agent must list its tools in `tools`, each of type "function".')
        ask = Ask(
            messages=chat.messages,
            model=chat.model,
            tools=[_without_strict(tool) for tool in tools],
            may_call=chat.tool_choice != "none",
            stop=[chat.stop] if isinstance(chat.stop, str) else chat.stop or [],
            max_tokens=chat.max_completion_tokens or chat.max_tokens,
            stream=bool(chat.stream),
            with_usage=bool(chat.stream_options and chat.stream_options.include_usage),
            template=chat.chat_template_kwargs or {},
            warnings=warnings,
        )
        if any(tool["function"].get("strict") for tool in tools):
            ask.warnings.append(ignored("tools.function.strict"))
        ask.set_effort("reasoning_effort", chat.reasoning_effort)
        if isinstance(chat.tool_choice, dict) and _is_function(chat.tool_choice):
            ask.require_call(chat.tool_choice["function"]["name"])
        elif chat.tool_choice not in (None, "auto", "none"):
            ask.require_call()
        if chat.response_format and chat.response_format.type != "text":
            ask.require_json("response_format", chat.response_format.json_schema.get("schema"))
        return ask

    def reply(self, step: Step, ask: Ask) -> Response:
        """Return a step as a chat completion, or as its chunks."""
        head = {
            "id": f"chatcmpl-{runtime().new_id()}",
            "created": int(step.ended_at),
            "model": ask.model,
        }
        if ask.stream:
            head["object"] = "chat.completion.chunk"
            events = [msgspec.json.encode(head | chunk) for chunk in _chunks(step, ask)]
            body = b"".join(b"data: %b\n\n" % event for event in [*events, b"[DONE]"])
            return Response(200, body, "text/event-stream")
        message = _message(step)
        if step.tool_calls:
            message["tool_calls"] = _tool_calls(step)
        choice = {"index": 0, "message": message, "finish_reason": _reason(step), "logprobs": None}
        whole = head | {"object": "chat.completion", "choices": [choice], "usage": _usage(step)}
        return Response(200, msgspec.json.encode(whole))


def _is_function(tool: Json) -> bool:
    return isinstance(tool.get("function"), dict) and isinstance(tool["function"].get("name"), str)


def _without_strict(tool: Json) -> Json:
    """vLLM would force a strict tool's schema, and so sample from another distribution."""
    if not tool["function"].get("strict"):
        return tool
    function = {name: value for name, value in tool["function"].items() if name != "strict"}
    return tool | {"function": function}


def _chunks(step: Step, ask: Ask) -> list[Json]:
    """The text, each tool call, the finish reason, and the usage if it was asked for."""

    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    chunks = [chunk(_message(step))]
    for index, call in enumerate(_tool_calls(step)):
        chunks.append(chunk({"tool_calls": [call | {"index": index}]}))
    chunks.append(chunk({}, _reason(step)))
    if ask.with_usage:
        chunks.append({"choices": [], "usage": _usage(step)})
    return chunks


def _message(step: Step) -> Json:
    only_calls = step.tool_calls and not step.reply
    message = {"role": "assistant", "content": None if only_calls else step.reply}
    # Inline reasoning is not given again, or the next prompt would hold it twice.
    if step.reasoning and text_beside_reasoning(step) == step.reply:
        message["reasoning"] = step.reasoning
        message["reasoning_content"] = step.reasoning
    return message


def _tool_calls(step: Step) -> list[Json]:
    return [msgspec.to_builtins(WireCall.of(call)) for call in step.tool_calls]


def _reason(step: Step) -> str:
    return "length" if is_cut(step) else step.finish_reason


def _usage(step: Step) -> Json:
    prompt = len(step.prompt_token_ids)
    reply = len(step.token_ids)
    return {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}
