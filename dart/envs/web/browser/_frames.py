"""The text and the elements of a page, with those of the frames in it."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace
from playwright.async_api import Error, Frame

from dart.records import Element

_MAX_TEXT = 4000
_MAX_ELEMENTS = 200


class Contents(msgspec.Struct):
    text: str
    elements: list[Element]


async def read_page(frame: Frame) -> Contents:
    """Return what is in view, within limits that keep a prompt short."""
    contents = await _read(frame)
    return Contents(contents.text[:_MAX_TEXT], contents.elements[:_MAX_ELEMENTS])


async def _read(frame: Frame) -> Contents:
    contents = msgspec.json.decode(await frame.evaluate("dartPage.observe()"), type=Contents)
    for child in frame.child_frames:
        if not child.url or child.url.startswith("chrome-error:"):  # it has loaded nothing
            continue
        with suppress(Error):  # a frame may go at any moment
            inner = await _read(child)
            holder = await child.frame_element()
            points = [(one.x, one.y) for one in inner.elements]
            placed = await holder.evaluate("(one, points) => dartPage.place(one, points)", points)
            await holder.dispose()
            if placed is None:
                continue
            contents.text = f"{contents.text} {inner.text}".strip()
            for element, point in zip(inner.elements, placed, strict=True):
                if point:
                    contents.elements.append(replace(element, x=point[0], y=point[1]))
    return contents
