"""Reading numbers from an address, and sorting a list and cutting it into pages."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from dart.report.viewer._source import NotFound, Page

Row = TypeVar("Row")

_ROWS = 100


def number_in(query: Mapping[str, str], name: str) -> float | None:
    try:
        number = float(query[name]) if name in query else None
    except ValueError:
        number = math.nan
    if number is not None and not 0 <= number < 1e12:
        raise NotFound(f"The address has {name}={query[name][:40]}, which is no fitting number.")
    return number


def sorted_by(
    rows: Sequence[Row], orders: Mapping[str, Callable[[Row], Any]], order: str
) -> list[Row]:
    """A minus before the order reverses it. Rows that lack the value come last either way."""
    key = orders.get(order.removeprefix("-"), orders["task"])
    known = [row for row in rows if key(row) is not None]
    known.sort(key=key, reverse=order.startswith("-"))
    return known + [row for row in rows if key(row) is None]


def one_page(rows: Sequence[object], query: Mapping[str, str]) -> Page:
    pages = math.ceil(len(rows) / _ROWS) or 1
    page = min(int(number_in(query, "page") or 1) or 1, pages)
    shown = rows[(page - 1) * _ROWS : page * _ROWS]
    return {"rows": shown, "total": len(rows), "page": page, "pages": pages}
