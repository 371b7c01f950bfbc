"""Decodes a request, and finds the fields of it that nothing reads."""

import json
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

Body = TypeVar("Body", bound=Struct)

_BOOKKEEPING = frozenset(
    """annotations cache_control caller eager_input_streaming id include include_obfuscation index
    metadata parsed parsed_arguments parsed_output prompt_cache_key prompt_cache_options
    prompt_cache_retention safety_identifier service_tier signature status store type user
    """.split()  # noqa: SIM905 - a list would take a line for each name
)
"""Fields that change neither the prompt nor the reply's text."""
_AS_SERVED = {
    "add_generation_prompt": True,
    "background": False,
    "continue_final_message": False,
    "defer_loading": False,
    "detail": "auto",
    "disable_parallel_tool_use": False,
    "echo": False,
    "frequency_penalty": 0,
    "logprobs": False,
    "parallel_tool_calls": True,
    "presence_penalty": 0,
    "skip_special_tokens": True,
    "strict": False,
    "top_p": 1,
    "truncation": "disabled",
}
"""Values that ask for what the gateway does anyway."""
_SAMPLING = frozenset(
    """frequency_penalty logit_bias min_p presence_penalty repetition_penalty seed strict
    temperature top_k top_p""".split()  # noqa: SIM905
)


def decode_object(data: bytes) -> dict[str, Any]:
    """Take whatever vLLM would, which reads its requests with Python's own, laxer decoder."""
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except ValueError:
        # JavaScript leaves half of a surrogate pair where it cuts a string, as in "\\ud83d".
        text = json.dumps(json.loads(data, parse_constant=lambda _: None), ensure_ascii=False)
        whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return msgspec.json.decode(whole, type=dict[str, Any])


def read_fields(given: dict[str, Any], shape: type[Body]) -> tuple[Body, list[str]]:
    """Return a request as `shape`, and a warning for each field, at any depth, that it lacks."""
    body = msgspec.convert(given, shape, strict=False)
    return body, [ignored(path) for path in dict.fromkeys(_unread(given, body, ""))]


def _unread(given: Any, read: object, prefix: str) -> Iterator[str]:
    if isinstance(read, list):
        for given_item, read_item in zip(given, read, strict=True):
            yield from _unread(given_item, read_item, prefix)
    elif isinstance(read, Struct):
        for name, value in given.items():
            if name in read.__struct_fields__:
                yield from _unread(value, getattr(read, name), f"{prefix}{name}.")
            elif _matters(name, value):
                yield prefix + name


def _matters(name: str, value: object) -> bool:
    return name not in _BOOKKEEPING and value not in (None, "", [], {}, _AS_SERVED.get(name))


def ignored(path: str) -> str:
    """Return the warning for a field that is not followed."""
    is_sampling = path.rpartition(".")[2] in _SAMPLING
    reason = "the run decides how it samples" if is_sampling else "the gateway does not read it"
    return f"The agent's {path[:80]} is ignored, since {reason}."
