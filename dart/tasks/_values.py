"""The values of NumPy, pandas and pyarrow, as Python's own. It imports none of the three."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

_MISSING = ("NAType", "NaTType")
_AS_TEXT = ("Period", "Interval", "Fraction")


def plain_value(value: Any) -> Any:
    """Convert what the JSON encoder does not know, or raise `TypeError`."""
    name = type(value).__name__
    if name in _MISSING:
        return None
    if name in _AS_TEXT or isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if name == "longdouble":  # its `tolist` gives itself
        return float(value)
    if name in ("datetime64", "timedelta64"):
        return value.astype(f"{name}[us]").item()  # in ns it would be an int
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):  # an array of those
        return list(value) if value.ndim else value[()]
    for method in ("to_pytimedelta", "tolist", "as_py"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "to_pydatetime"):
        return value.to_pydatetime(warn=False)
    raise TypeError(f"a {name} is no plain data")


def plain_row(row: Any) -> Any:
    """Convert a row that is any mapping, or a pandas `Series`, to a dict."""
    if type(row).__name__ == "Series" or isinstance(row, Mapping):
        return dict(row.items())
    return row
