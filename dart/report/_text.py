"""Rows, durations and errors as plain text."""

import re
import textwrap
from collections.abc import Iterable

from dart.actors import ErrorDict, headline
from dart.records import Change

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text from a model, page or log must not be able to steer the terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def format_error(error: ErrorDict) -> str:
    """dart's own errors explain themselves. Any other comes with its type and traceback."""
    if error["module"].startswith("dart."):
        text = error["message"]
    else:
        module = "" if error["module"] == "builtins" else f"{error['module']}."
        text = f"{module}{headline(error)}"
        if error["traceback"] and not error["children"]:
            text += f"\nTraceback (most recent call last):\n{error['traceback'].rstrip()}"
    # Concurrent episodes tend to fail alike.
    for child in {headline(child): child for child in error["children"]}.values():
        text += "\n" + textwrap.indent(format_error(child), "  ")
    if error["cause"]:
        text += f"\nCaused by: {format_error(error['cause'])}"
    return printable(text)


def format_rows(rows: Iterable[tuple[str, str]]) -> str:
    lines = (f"{name:<12}{textwrap.indent(text, ' ' * 12)[12:]}" for name, text in rows)
    return printable("\n".join(lines))


def format_pairs(change: Change) -> str:
    return "1 pair" if change.n == 1 else f"{change.n} pairs"


def format_change(change: Change) -> str:
    return (
        f"{change.difference * 100:+.1f} points ({format_pairs(change)}, "
        f"95% interval {change.low * 100:+.0f} to {change.high * 100:+.0f})"
    )
