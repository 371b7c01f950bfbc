"""A row's `prompt`, with each of its `images` in the place of an `<image>`, as verl reads them."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import pybase64
from msgspec.structs import replace

from dart._support.images import image_bytes, open_image
from dart.policy import ChatMessage, ImagePart, TextPart, arguments_of
from dart.tasks import BadRow, Row

_PLACEHOLDER = "<image>"
_SHAPE = 'Write text, or a list such as [{"role": "user", "content": "What is 2+2?"}].'


def read_prompt(row: Row, folder: Path) -> list[ChatMessage]:
    """Return the row's messages, or raise `BadRow`. It blocks if the row has images."""
    messages = _messages(row)
    if row.get("videos"):
        raise BadRow("has `videos`, which dart does not send. Put their frames in `images`.")
    images = row.get("images") or []
    if not isinstance(images, list):
        raise BadRow("has `images` that are no list. Put the image in a list.")
    texts = [message.content for message in messages if isinstance(message.content, str)]
    places = sum(text.count(_PLACEHOLDER) for text in texts)
    if places and row.get("image") and not images:
        raise BadRow("has `image`. Name the column `images`, and make each a list.")
    if images and places != len(images):  # without any, `<image>` is plain text, as in verl
        raise BadRow(
            f"has {len(images)} in `images`, and {places} of {_PLACEHOLDER} in its prompt. "
            f"Write {_PLACEHOLDER} once for each image."
        )
    unused = iter(images)
    return [
        replace(one, content=_parts(one, unused if images else None, folder)) for one in messages
    ]


def has_images(row: Row) -> bool:
    """Tell whether a row that was checked shows an image."""
    parts = (part for message in _messages(row) for part in message.parts)
    return bool(row.get("images")) or any(isinstance(part, ImagePart) for part in parts)


def text_of(row: Row) -> str:
    """Return all the text in the prompt of a row that was checked."""
    parts = (part for message in _messages(row) for part in message.parts)
    return "\n".join(part.text for part in parts if isinstance(part, TextPart))


def _messages(row: Row) -> list[ChatMessage]:
    if "prompt" not in row:
        columns = ", ".join(row)
        raise BadRow(f"has no `prompt`, only {columns:.200}. Rename the column to send.")
    prompt = row["prompt"]
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    try:
        messages = msgspec.convert(prompt or [], list[ChatMessage])
    except msgspec.ValidationError as error:
        raise BadRow(f"has a `prompt` that cannot be sent ({error!s:.200}). {_SHAPE}") from None
    if not any(message.content for message in messages):
        raise BadRow(f"has an empty `prompt`. {_SHAPE}")
    try:
        for call in (call for message in messages for call in message.tool_calls or ()):
            arguments_of(call.to_record())
    except (ValueError, RecursionError):
        raise BadRow("has a tool call whose arguments are no JSON object. Correct it.") from None
    return messages


def _parts(
    message: ChatMessage, images: Iterator[object] | None, folder: Path
) -> list[TextPart | ImagePart]:
    """The message's parts, with the next of `images` for each placeholder."""
    if not (images and isinstance(message.content, str)):
        return [
            part if isinstance(part, TextPart) else ImagePart(_data_url(part.url, folder))
            for part in message.parts
        ]
    first, *others = message.content.split(_PLACEHOLDER)
    parts: list[TextPart | ImagePart] = [TextPart(first)]
    for text in others:
        parts += [ImagePart(_data_url(next(images), folder)), TextPart(text)]
    return parts


def _data_url(image: object, folder: Path) -> str:
    """Of the image, only the head is checked, so that a large table is checked quickly."""
    try:
        data = image_bytes(image, folder)
        open_image(data)
    except ValueError as error:
        raise BadRow(
            f"has an image that cannot be read ({error!s:.300}). Give a picture's bytes, as "
            '{"bytes": ...}, or the path of its file.'
        ) from None
    return f"data:;base64,{pybase64.b64encode_as_string(data)}"
