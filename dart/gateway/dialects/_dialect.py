"""What every dialect reads a request into, and what it must be able to write."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from dart._support.reasoning import split_reasoning
from dart._support.serving import Response
from dart.gateway._faults import BadRequest
from dart.policy import ChatMessage
from dart.records import Step

Json = dict[str, Any]
TokenLimit = Annotated[int, Meta(ge=1)] | None


@dataclass(kw_only=True)
class Ask:
    """What an agent asks for in one call, in the terms of chat completions."""

    messages: list[ChatMessage]
    model: str
    tools: list[Json]
    may_call: bool
    stop: list[str]
    max_tokens: int | None
    stream: bool
    with_usage: bool = True
    template: Json = field(default_factory=dict)
    """Arguments for the chat template."""
    constraints: list[str] = field(default_factory=list)
    """What the reply must be like, in words for the model."""
    warnings: list[str] = field(default_factory=list)
    """A sentence on each field that is not followed to the letter."""

    def require_call(self, name: object = None) -> None:
        """Ask the model to call the tool of this name, or any tool."""
        self._constrain("tool_choice", f"Reply by calling {name or 'a tool'}.")

    def require_json(self, field_name: str, schema: object) -> None:
        """Ask the model for a JSON object, which follows `schema` if there is one."""
        shape = f" that follows this schema: {msgspec.json.encode(schema).decode()}"
        self._constrain(field_name, f"Reply with only a JSON object{shape if schema else '.'}")

    def switch_thinking(self, field_name: str, *, on: bool) -> None:
        """Set the argument by which chat templates switch thinking, unless the agent has."""
        self.template.setdefault("enable_thinking", on)
        self.warnings.append(
            f"The agent's {field_name} reaches the model only as the chat template's "
            "enable_thinking, where it goes over policy.template."
        )

    def set_effort(self, field_name: str, effort: str | None) -> None:
        """Follow a reasoning effort of "none". Chat templates have no common word for others."""
        if effort == "none":
            self.switch_thinking(field_name, on=False)
        elif effort:
            self.warnings.append(
                f"The agent's {field_name} is ignored. If the model's chat template has an "
                "argument for it, set that in policy.template."
            )

    def _constrain(self, field_name: str, words: str) -> None:
        """Forcing it would sample from another distribution than the one that is trained."""
        self.constraints.append(words)
        self.warnings.append(
            f"The agent's {field_name} is put to the model in words, and not enforced, since "
            "training needs replies that were sampled freely."
        )


@dataclass(frozen=True)
class Refusal:
    """An error for the agent, before a dialect has given it its shape."""

    status: int
    code: str
    message: str


class Dialect(ABC):
    """One format of requests and replies. A stream is replayed from the whole reply."""

    name: str
    """What a message calls its requests."""

    @abstractmethod
    def read(self, body: Json) -> Ask:
        """Read a request. Raises `BadRequest`, or `ValueError` if it has another format."""

    @abstractmethod
    def reply(self, step: Step, ask: Ask) -> Response:
        """Return a step as the answer to `ask`, whole or as a stream."""

    def refuse(self, refusal: Refusal) -> Response:
        """Return an error. The client is told not to retry, since dart has made every retry."""
        body = msgspec.json.encode(self._error(refusal))
        return Response(refusal.status, body, headers={"x-should-retry": "false"})

    def _error(self, refusal: Refusal) -> Json:
        """The body of an error, by default in OpenAI's shape."""
        kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
        error = {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}
        return {"error": error}


def function_tool(name: object, description: object, parameters: object) -> Json:
    """Describe a tool as chat completions do, which is what chat templates expect."""
    function = {"name": name, "description": description, "parameters": parameters}
    given = {key: value for key, value in function.items() if value is not None}
    return {"type": "function", "function": given}


def hosted_tool(kind: str) -> BadRequest:
    """The error for a tool that a provider would run or define."""
    return BadRequest(
        f"the agent asked for the hosted or built-in tool {kind[:80]!r}, and the gateway has "
        "none. Give it a function tool with a JSON schema, which the agent runs itself."
    )


def stored_state(what: str) -> BadRequest:
    """The error for a request that relies on what a provider would have kept."""
    return BadRequest(
        f"the agent used {what}, but the gateway stores no conversations, prompts or files. "
        "Make it send the whole conversation with every call."
    )


def unreadable_part(kind: str) -> BadRequest:
    """The error for content that the model cannot be shown."""
    return BadRequest(
        f"the agent sent content of the type {kind[:80]!r}. The gateway takes text, images, "
        "reasoning, and the calls and results of function tools."
    )


def is_cut(step: Step) -> bool:
    """Tell whether a reply ended at the token limit."""
    return step.finish_reason not in ("stop", "tool_calls")


def text_beside_reasoning(step: Step) -> str:
    """A reply's text, without the reasoning that the server may have left in it."""
    inline, rest = split_reasoning(step.reply)
    return rest if inline == step.reasoning else step.reply


def named_events(events: Iterable[Json]) -> Response:
    """Return a stream of server-sent events, each named by its `type`."""
    body = b"".join(
        b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event))
        for event in events
    )
    return Response(200, body, "text/event-stream")
