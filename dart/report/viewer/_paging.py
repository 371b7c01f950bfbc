"""Reading numbers from an address, and cutting a list into pages."""

import math
from collections.abc import Mapping, Sequence

from dart.report.viewer._source import NotFound, Page

_ROWS = 100


def number_in(query: Mapping[str, str], name: str) -> float | None:
    try:
        number = float(query[name]) if name in query else None
    except ValueError:
        number = math.nan
    if number is not None and not 0 <= number < 1e12:
        raise NotFound(f"The address has {name}={query[name][:40]}, which is no fitting number.")
    return number


def one_page(rows: Sequence[object], query: Mapping[str, str]) -> Page:
    pages = math.ceil(len(rows) / _ROWS) or 1
    page = min(int(number_in(query, "page") or 1) or 1, pages)
    shown = rows[(page - 1) * _ROWS : page * _ROWS]
    return {"rows": shown, "total": len(rows), "page": page, "pages": pages}
