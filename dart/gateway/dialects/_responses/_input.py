"""Reads a Responses request, whose items are parts of turns."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from dart.gateway._faults import BadRequest
from dart.gateway.dialects._dialect import (
    Ask,
    Json,
    TokenLimit,
    function_tool,
    hosted_tool,
    stored_state,
    unreadable_part,
)
from dart.gateway.dialects._fields import read_fields
from dart.policy import ChatMessage, ImagePart, TextPart, WireCall
from dart.records import ToolCall

_STORED = ("previous_response_id", "conversation", "prompt", "background")


class _Part(Struct):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: str | None = None


class _Item(Struct):
    """The fields of every type of item. A tagged union could not take a message without a type."""

    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: str | list[_Part] | None = None
    summary: list[_Part] | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = "{}"
    output: str | list[_Part] | None = None


class _Tool(Struct):
    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    name: str = ""
    schema: Json | None = None


class _Text(Struct):
    format: _Format | None = None


class _Reasoning(Struct):
    effort: str | None = None


class _Body(Struct):
    input: str | Annotated[list[_Item], Meta(min_length=1)]
    instructions: str | None = None
    model: str = ""
    stream: bool | None = None
    stream_options: Json | None = None
    tools: list[_Tool] | None = None
    tool_choice: str | Json | None = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    max_output_tokens: TokenLimit = None
    stop: str | list[str] | None = None
    chat_template_kwargs: Json | None = None


def read_input(body: Json) -> Ask:
    """Read a Responses request."""
    for name in _STORED:
        if body.get(name):
            raise stored_state(f"`{name}`")
    request, warnings = read_fields(body, _Body)
    ask = Ask(
        messages=_to_messages(request),
        model=request.model,
        tools=[_to_tool(tool) for tool in request.tools or ()],
        may_call=request.tool_choice != "none",
        stop=[request.stop] if isinstance(request.stop, str) else request.stop or [],
        max_tokens=request.max_output_tokens,
        stream=bool(request.stream),
        template=request.chat_template_kwargs or {},
        warnings=warnings,
    )
    if request.reasoning:
        ask.set_effort("reasoning.effort", request.reasoning.effort)
    _follow_tool_choice(ask, request.tool_choice)
    form = request.text.format if request.text else None
    if form and form.type != "text":
        ask.require_json("text.format", form.schema)
    return ask


def _follow_tool_choice(ask: Ask, choice: str | Json | None) -> None:
    if not isinstance(choice, dict):
        if choice not in (None, "auto", "none"):
            ask.require_call()
    elif choice.get("type") == "function":
        ask.require_call(choice.get("name"))
    elif choice.get("type") == "allowed_tools":
        ask.warnings.append("The agent's allowed_tools is ignored. The model sees every tool.")
        if choice.get("mode") == "required":
            ask.require_call()
    else:
        raise hosted_tool(str(choice.get("type")))


def _to_tool(tool: _Tool) -> Json:
    if tool.type != "function":
        raise hosted_tool(tool.type)
    if not tool.name:
        raise BadRequest("the agent sent a tool without a `name` beside its `type`.")
    return function_tool(tool.name, tool.description, tool.parameters)


def _to_messages(request: _Body) -> list[ChatMessage]:
    items = [_Item(content=request.input)] if isinstance(request.input, str) else request.input
    messages = [ChatMessage("system", request.instructions)] if request.instructions else []
    for item in items:
        _add_item(messages, item)
    return messages


def _add_item(messages: list[ChatMessage], item: _Item) -> None:
    """Join the reasoning, text and calls of one reply, so that the next prompt extends it."""
    last = messages[-1] if messages else None
    turn = last if last and last.role == "assistant" else None
    match item.type:
        case "reasoning":
            thought = _text_of(item.content) or _text_of(item.summary)
            messages.append(ChatMessage("assistant", reasoning=thought))
        case "function_call":
            call = WireCall.of(ToolCall(item.call_id, item.name, item.arguments))
            if turn:
                turn.tool_calls = [*(turn.tool_calls or ()), call]
            else:
                messages.append(ChatMessage("assistant", tool_calls=[call]))
        case "function_call_output":
            messages.append(ChatMessage("tool", _to_parts(item.output), tool_call_id=item.call_id))
        case "message":
            message = ChatMessage(item.role, _to_parts(item.content))
            if turn and item.role == "assistant" and not turn.content:
                turn.content = message.content
            elif last and last.template_role == message.template_role == "system":
                last.content = [*last.parts, *message.parts]  # many templates take only one
            else:
                messages.append(message)
        case "item_reference":
            raise stored_state("an `item_reference`")
        case _:
            raise unreadable_part(item.type)


def _text_of(content: str | list[_Part] | None) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text for part in content or ())


def _to_parts(content: str | list[_Part] | None) -> list[TextPart | ImagePart]:
    if isinstance(content, str):
        return [TextPart(content)]
    return [_to_part(part) for part in content or ()]


def _to_part(part: _Part) -> TextPart | ImagePart:
    if part.type in ("input_text", "output_text", "text", "refusal"):
        return TextPart(part.text or part.refusal)
    if part.type != "input_image":
        raise unreadable_part(part.type)
    if not part.image_url:
        raise stored_state("an image's `file_id`")
    return ImagePart(part.image_url)
