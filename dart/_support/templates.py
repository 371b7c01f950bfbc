"""What chat templates take: their arguments, and system messages in some places only."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeVar

RESERVED_TEMPLATE_ARGUMENTS = frozenset(
    {
        "add_generation_prompt",
        "chat_template",
        "continue_final_message",
        "conversation",
        "max_length",
        "messages",
        "padding",
        "return_assistant_tokens_mask",
        "return_dict",
        "return_tensors",
        "tokenize",
        "tokenizer_kwargs",
        "tools",
        "truncation",
    }
)
"""These steer transformers' `apply_chat_template` itself, and are no variables of a template."""

SystemRole = Literal["anywhere", "first", "nowhere"]
"""Where a chat template shows a system message."""


class _Message(Protocol):
    @property
    def role(self) -> str: ...

    @property
    def parts(self) -> Sequence[Any]: ...


Message = TypeVar("Message", bound=_Message)


def fit_system_messages(
    messages: Sequence[Message], place: SystemRole, make: Callable[[Any, Any], Message]
) -> Sequence[Message]:
    """Say as the user what the template would not show. `make` takes a role and its parts.

    It is joined with a user's message beside it, since many templates want roles to alternate.
    """
    if place == "anywhere":
        return messages
    fitted: list[Message] = []
    follows_system = False
    for message in messages:
        is_system = message.role == "system"
        is_opening = all(earlier.role == "system" for earlier in fitted)
        role = "user" if is_system and not (place == "first" and is_opening) else message.role
        if fitted and fitted[-1].role == role and (is_system or follows_system):
            fitted[-1] = make(role, _joined(fitted[-1].parts, message.parts))
        else:
            fitted.append(make(role, message.parts) if is_system else message)
        follows_system = is_system
    return fitted


def _joined(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    if first and second and isinstance(first[-1], str) and isinstance(second[0], str):
        return *first[:-1], f"{first[-1]}\n\n{second[0]}", *second[1:]
    return *first, *second
