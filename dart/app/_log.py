"""The run's JSON log. It touches no global logging set-up."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from dart.app._progress import Observer


@contextmanager
def open_log(path: Path, observer: Observer) -> Iterator[FilteringBoundLogger]:
    """An event with a `message` is also told to the observer."""

    def deliver(_: object, level: str, event: EventDict) -> str:
        if message := event.get("message"):
            observer.tell(message, warning=level != "info")
        with suppress(OSError, UnicodeError):  # a full disk is for the store to report
            file.write(msgspec.json.encode(event, enc_hook=str) + b"\n")
        return ""

    with path.open("ab", buffering=0) as file:
        yield structlog.wrap_logger(
            structlog.ReturnLogger(),
            processors=[
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                deliver,
            ],
            wrapper_class=structlog.make_filtering_bound_logger(0),
        )
