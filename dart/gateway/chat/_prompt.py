"""A row's `prompt`, with each of its `images` in the place of an `<image>`, as verl reads them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pybase64
from msgspec.structs import replace

from dart._support.images import MAX_PNG_MIB, open_image
from dart.policy import ChatMessage, ImagePart, TextPart, arguments_of
from dart.tasks import BadRow, Row

_PLACEHOLDER = "<image>"
_SHAPE = 'Write text, or a list such as [{"role": "user", "content": "What is 2+2?"}].'
_IMAGE_SHAPE = 'Give its bytes, as {"bytes": ...}, or the path of a file.'


def read_prompt(row: Row, folder: Path) -> list[ChatMessage]:
    """Return the row's messages, or raise `BadRow`. It blocks if the row names image files."""
    messages = _messages(row)
    if row.get("videos"):
        raise BadRow("has `videos`, which dart does not send. Put their frames in `images`.")
    images = row.get("images")
    if not images:  # then `<image>` is plain text, as in verl
        return messages
    if not isinstance(images, list):
        raise BadRow("has `images` that are no list. Put the image in a list.")
    texts = [message.content for message in messages if isinstance(message.content, str)]
    places = sum(text.count(_PLACEHOLDER) for text in texts)
    if places != len(images):
        raise BadRow(
            f"has {len(images)} in `images`, and {places} of {_PLACEHOLDER} in its prompt. "
            f"Write {_PLACEHOLDER} once for each image."
        )
    parts = (ImagePart(_data_url(image, folder)) for image in images)
    return [_with_images(message, parts) for message in messages]


def check_prompt(row: Row, folder: Path) -> None:
    """Raise `BadRow` unless the row's prompt can be sent. Of an image, it reads only the head."""
    for message in read_prompt(row, folder):
        for part in message.parts:
            if isinstance(part, ImagePart):
                _check_image(part.url)
        try:
            for call in message.tool_calls or ():
                arguments_of(call.to_record())
        except (ValueError, RecursionError):
            raise BadRow("has a tool call whose arguments are no JSON object. Fix it.") from None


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
    return messages


def _with_images(message: ChatMessage, images: Iterator[ImagePart]) -> ChatMessage:
    if not isinstance(message.content, str):
        return message
    first, *others = message.content.split(_PLACEHOLDER)
    parts: list[TextPart | ImagePart] = [TextPart(first)]
    for text in others:
        parts += [next(images), TextPart(text)]
    return replace(message, content=parts)


def _data_url(image: Any, folder: Path) -> str:
    """`datasets` writes an image as `bytes` and `path`. `image` is the name that Qwen gives it."""
    if isinstance(image, dict):
        if isinstance(image.get("bytes"), str):  # a table's bytes have become base64
            return f"data:;base64,{image['bytes']}"
        image = image.get("image") or image.get("path")
    if not isinstance(image, str):
        raise BadRow(f"has an image with neither bytes nor a path. {_IMAGE_SHAPE}")
    if image.startswith(("data:", "http://", "https://")):
        return image
    try:
        with (folder / image.removeprefix("file://")).open("rb") as file:
            data = file.read(MAX_PNG_MIB * 2**20 + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise BadRow(
            f"names the image {image!r:.200}, which cannot be read ({reason}). "
            f"A relative path starts in {folder}."
        ) from None
    if len(data) > MAX_PNG_MIB * 2**20:
        raise BadRow(f"names the image {image!r}, of over {MAX_PNG_MIB} MiB. Shrink it.")
    return f"data:;base64,{pybase64.b64encode_as_string(data)}"


def _check_image(url: str) -> None:
    if not url.startswith("data:"):
        raise BadRow(f"has an image's address, which dart does not fetch. {_IMAGE_SHAPE}")
    try:
        open_image(pybase64.b64decode(url.partition(",")[2]))
    except ValueError as error:
        raise BadRow(f"has an image that cannot be read ({error}). Replace it.") from None
