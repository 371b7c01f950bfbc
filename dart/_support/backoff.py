"""The delays between attempts."""

from collections.abc import Iterator


def backoff(first: float, longest: float) -> Iterator[float]:
    """Yield `first`, then twice the last delay, none above `longest`, without end."""
    delay = min(first, longest)
    while True:
        yield delay
        delay = min(2 * delay, longest)
