"""OpenAI's chat messages, as the gateway, the embedded server and the client all read them.

What a request holds beside its messages differs, so each server declares that itself: the gateway
ignores sampling settings, and the embedded server refuses those that it cannot honour.
"""

from typing import Literal

from msgspec import Struct

from dart.records import ToolCall


class TextPart(Struct, tag="text"):
    """A piece of text in a message."""

    text: str


class _ImageUrl(Struct):
    url: str


class ImagePart(Struct, tag="image_url"):
    """An image in a message."""

    image_url: _ImageUrl | str

    @property
    def url(self) -> str:
        """The image's URL, which some clients send bare and others in an object."""
        if isinstance(self.image_url, str):
            return self.image_url
        return self.image_url.url


class _Function(Struct):
    name: str
    arguments: str = "{}"


class WireCall(Struct, tag_field="type", tag="function"):
    """A tool call, as requests and replies have it."""

    id: str
    function: _Function

    @classmethod
    def of(cls, call: ToolCall) -> "WireCall":
        """Give the wire form of a stored tool call."""
        return cls(call.id, _Function(call.name, call.arguments))

    def to_record(self) -> ToolCall:
        """Give the tool call as dart stores it."""
        return ToolCall(self.id, self.function.name, self.function.arguments)


class _Reasoned(Struct, kw_only=True):
    """Servers and clients know an assistant's reasoning by two names."""

    reasoning: str | None = None
    reasoning_content: str | None = None

    @property
    def thought(self) -> str:
        """The reasoning, by whichever name it came."""
        return self.reasoning or self.reasoning_content or ""


class ChatMessage(_Reasoned):
    """One message of a request."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart | ImagePart] | None = None
    tool_calls: list[WireCall] | None = None
    tool_call_id: str | None = None

    @property
    def template_role(self) -> Literal["system", "user", "assistant", "tool"]:
        """The role as chat templates know it. "developer" is OpenAI's newer word for "system"."""
        return "system" if self.role == "developer" else self.role

    @property
    def parts(self) -> list[TextPart | ImagePart]:
        """The content as a list, whichever form it came in."""
        if isinstance(self.content, str):
            return [TextPart(self.content)]
        return self.content or []


class ReplyMessage(_Reasoned):
    """The model's message in a reply."""

    role: str | None = "assistant"
    content: str | None = None
    tool_calls: list[WireCall] | None = None
