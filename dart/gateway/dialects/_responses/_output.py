"""Writes a step as a response, or as the events that build one."""

from collections.abc import Iterator

import msgspec

from dart._support.runtime import runtime
from dart._support.serving import Response
from dart.gateway.dialects._dialect import Ask, Json, is_cut, named_events, text_beside_reasoning
from dart.records import Step


def write_output(step: Step, ask: Ask) -> Response:
    """Return a step as the answer to a Responses request."""
    status = "incomplete" if is_cut(step) else "completed"
    response = {
        "id": f"resp_{runtime().new_id()}",
        "object": "response",
        "created_at": int(step.ended_at),
        "model": ask.model,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut(step) else None,
        "output": list(_items(step, status)),
        "parallel_tool_calls": True,
        "tool_choice": "auto" if ask.may_call else "none",
        "tools": [{"type": "function", "strict": False} | tool["function"] for tool in ask.tools],
        "store": False,
        "usage": _usage(step),
    }
    if not ask.stream:
        return Response(200, msgspec.json.encode(response))
    return named_events(
        event | {"sequence_number": number} for number, event in enumerate(_events(response))
    )


def _items(step: Step, status: str) -> Iterator[Json]:
    if step.reasoning:
        yield {
            "type": "reasoning",
            "id": f"rs_{runtime().new_id()}",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": step.reasoning}],
        }
    text = text_beside_reasoning(step)
    if text or not step.tool_calls:
        yield {
            "type": "message",
            "id": f"msg_{runtime().new_id()}",
            "role": "assistant",
            "status": status,
            "content": [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}],
        }
    for call in step.tool_calls:
        yield {
            "type": "function_call",
            "id": f"fc_{runtime().new_id()}",
            "status": "completed",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }


def _usage(step: Step) -> Json:
    prompt = len(step.prompt_token_ids)
    reply = len(step.token_ids)
    return {
        "input_tokens": prompt,
        "output_tokens": reply,
        "total_tokens": prompt + reply,
        # Clients require these details, which dart does not count.
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }


def _events(response: Json) -> Iterator[Json]:
    """Some clients take the result from the last event, and others build it from the deltas."""
    begun: Json = {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield {"type": "response.created", "response": response | begun}
    yield {"type": "response.in_progress", "response": response | begun}
    for index, item in enumerate(response["output"]):
        is_call = item["type"] == "function_call"
        blank: Json = {"arguments": ""} if is_call else {"content": []}
        opened = item | blank | {"status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": index, "item": opened}
        for event in _call_events(item) if is_call else _text_events(item["content"][0]):
            yield event | {"output_index": index, "item_id": item["id"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _call_events(call: Json) -> list[Json]:
    prefix = "response.function_call_arguments"
    return [
        {"type": f"{prefix}.delta", "delta": call["arguments"]},
        {"type": f"{prefix}.done", "name": call["name"], "arguments": call["arguments"]},
    ]


def _text_events(part: Json) -> list[Json]:
    prefix = f"response.{part['type']}"
    events = [
        {"type": "response.content_part.added", "part": part | {"text": ""}},
        {"type": f"{prefix}.delta", "delta": part["text"], "logprobs": []},
        {"type": f"{prefix}.done", "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", "part": part},
    ]
    return [event | {"content_index": 0} for event in events]
