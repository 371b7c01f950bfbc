"""Replies in OpenAI's formats. A stream is replayed from the whole reply."""

import msgspec

from dart._support.runtime import runtime
from dart._support.serving import Response
from dart.gateway._requests import ChatRequest
from dart.policy import WireCall
from dart.records import Step

_FINISH_REASONS = ("stop", "length", "tool_calls")


def completion(step: Step, request: ChatRequest) -> Response:
    head = {"id": f"chatcmpl-{runtime().new_id()}", "created": int(step.ended_at)}
    head["model"] = request.model
    calls = [msgspec.to_builtins(WireCall.of(call)) for call in step.tool_calls]
    message = {"role": "assistant", "content": (step.reply or None) if calls else step.reply}
    reason = step.finish_reason if step.finish_reason in _FINISH_REASONS else "length"
    read, written = len(step.prompt_token_ids), len(step.token_ids)
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    if not request.stream:
        whole = message | {"tool_calls": calls} if calls else message
        choice = {"index": 0, "message": whole, "finish_reason": reason, "logprobs": None}
        body = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
        return Response(200, msgspec.json.encode(body))
    deltas = [message, *({"tool_calls": [call | {"index": n}]} for n, call in enumerate(calls)), {}]
    chunks: list[dict[str, object]] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else reason}]}
        for delta in deltas
    ]
    if request.with_usage:
        chunks.append({"choices": [], "usage": usage})
    head["object"] = "chat.completion.chunk"
    events = [*(msgspec.json.encode(head | chunk) for chunk in chunks), b"[DONE]"]
    return Response(200, b"".join(b"data: %b\n\n" % one for one in events), "text/event-stream")


def refusal(status: int, code: str, message: str) -> Response:
    """dart has made every retry that could help, so the client is told to make none."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"message": message, "type": kind, "param": None, "code": code}
    body = msgspec.json.encode({"error": error})
    return Response(status, body, headers={"x-should-retry": "false"})
