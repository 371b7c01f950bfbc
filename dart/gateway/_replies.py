"""Replies in OpenAI's formats. A stream is replayed from the whole reply."""

from typing import Any

import msgspec

from dart._support.runtime import runtime
from dart._support.serving import Response
from dart.gateway._requests import ChatRequest
from dart.policy import WireCall
from dart.records import Step

_FINISH_REASONS = ("stop", "length", "tool_calls")

Json = dict[str, Any]


def completion(step: Step, request: ChatRequest) -> Response:
    """Return a step as the answer to a chat completion request, whole or as a stream."""
    head = {
        "id": f"chatcmpl-{runtime().new_id()}",
        "created": int(step.ended_at),
        "model": request.model,
    }
    if request.stream:
        head["object"] = "chat.completion.chunk"
        events = [msgspec.json.encode(head | chunk) for chunk in _chunks(step, request)]
        body = b"".join(b"data: %b\n\n" % event for event in [*events, b"[DONE]"])
        return Response(200, body, "text/event-stream")
    message = _message(step)
    if step.tool_calls:
        message["tool_calls"] = _tool_calls(step)
    choice = {"index": 0, "message": message, "finish_reason": _reason(step), "logprobs": None}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": _usage(step)}
    return Response(200, msgspec.json.encode(whole))


def refusal(status: int, code: str, message: str) -> Response:
    """Return an error. The client is told not to retry, since dart has made every useful retry."""
    error_type = "server_error" if status >= 500 else "invalid_request_error"
    error = {"message": message, "type": error_type, "param": None, "code": code}
    body = msgspec.json.encode({"error": error})
    return Response(status, body, headers={"x-should-retry": "false"})


def _chunks(step: Step, request: ChatRequest) -> list[Json]:
    """The text, each tool call, the finish reason, and the usage if it was asked for."""

    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    chunks = [chunk(_message(step))]
    for index, call in enumerate(_tool_calls(step)):
        chunks.append(chunk({"tool_calls": [call | {"index": index}]}))
    chunks.append(chunk({}, _reason(step)))
    if request.with_usage:
        chunks.append({"choices": [], "usage": _usage(step)})
    return chunks


def _message(step: Step) -> Json:
    only_calls = step.tool_calls and not step.reply
    return {"role": "assistant", "content": None if only_calls else step.reply}


def _tool_calls(step: Step) -> list[Json]:
    return [msgspec.to_builtins(WireCall.of(call)) for call in step.tool_calls]


def _reason(step: Step) -> str:
    return step.finish_reason if step.finish_reason in _FINISH_REASONS else "length"


def _usage(step: Step) -> Json:
    prompt = len(step.prompt_token_ids)
    reply = len(step.token_ids)
    return {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}
